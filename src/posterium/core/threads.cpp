#include "posterium/core/threads.hpp"

#include <omp.h>

#include <atomic>
#include <exception>

extern "C" [[gnu::weak]] void openblas_set_num_threads(int count);

namespace posterium {
namespace {

/// Zero until `set_thread_count` is called. OpenMP cannot store it, as OpenBLAS lowers OpenMP's count to its own limit.
std::atomic<int> requested_thread_count = 0;

}  // namespace

int get_thread_count() {
  if (omp_in_parallel() != 0) return 1;
  return requested_thread_count > 0 ? requested_thread_count.load() : omp_get_max_threads();
}

void set_thread_count(int count) {
  requested_thread_count = count;
  omp_set_num_threads(count);
  // Applies the limit now, so that the first BLAS call is partitioned like the later ones.
  if (openblas_set_num_threads != nullptr) openblas_set_num_threads(count);
}

void parallel_for(Index count, const std::function<void(Index, int)>& body, Schedule schedule) {
  if (count <= 1 || get_thread_count() == 1) {
    for (Index item = 0; item < count; ++item) body(item, 0);
    return;
  }
  std::exception_ptr first_exception;
  std::atomic<Index> next_item = 0;
#pragma omp parallel num_threads(get_thread_count())
  try {
    const int thread = omp_get_thread_num();
    if (schedule == Schedule::cyclic) {
      for (Index item = thread; item < count; item += omp_get_num_threads()) body(item, thread);
    } else {
      for (Index item = next_item++; item < count; item = next_item++) body(item, thread);
    }
  } catch (...) {
#pragma omp critical(posterium_first_exception)
    if (!first_exception) first_exception = std::current_exception();
  }
  if (first_exception) std::rethrow_exception(first_exception);
}

void parallel_for_chunks(Index count, Index chunk_size, const std::function<void(Range, int)>& body,
                         Schedule schedule) {
  parallel_for(
      ceil_div(count, chunk_size),
      [&](Index chunk_index, int thread) {
        body({chunk_index * chunk_size, std::min(count, (chunk_index + 1) * chunk_size)}, thread);
      },
      schedule);
}

}  // namespace posterium
