#pragma once

#include <functional>
#include <vector>

#include "posterium/core/range.hpp"

namespace posterium {

/// The thread count of a parallel loop started by the calling thread; 1 inside another parallel loop.
int get_thread_count();
/// Sets the thread count of parallel loops, OpenMP and OpenBLAS for this process.
void set_thread_count(int count);

enum class Schedule {
  cyclic,   ///< Item i runs on thread i mod the thread count, so per-thread sums are bitwise reproducible.
  dynamic,  ///< For items of unequal cost that write disjoint outputs.
};

/// Calls body(item, thread) for every item in [0, count), and rethrows the first exception.
/// BLAS runs on one thread inside the body, unless there is only one item.
void parallel_for(Index count, const std::function<void(Index, int)>& body, Schedule schedule = Schedule::cyclic);

/// Calls body(chunk, thread) for each consecutive chunk of [0, count), which has up to `chunk_size` items.
void parallel_for_chunks(Index count, Index chunk_size, const std::function<void(Range, int)>& body,
                         Schedule schedule = Schedule::cyclic);

/// One copy of `prototype` for each thread of a parallel loop, indexed by the loop's `thread` argument.
template <class T>
std::vector<T> make_per_thread(const T& prototype) {
  return std::vector<T>(get_thread_count(), prototype);
}

}  // namespace posterium
