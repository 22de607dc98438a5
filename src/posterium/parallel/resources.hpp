#pragma once

#include <string_view>

#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// The resident memory of a rank before it loads any data.
inline constexpr double baseline_rank_bytes = 45e6;

/// The thread count that divides this rank's allowed CPUs and the cgroup CPU quota equally among the ranks that use
/// them. Collective.
int choose_thread_count(const Communicator& comm);

/// The bytes that each rank can still allocate, given the node's free memory and rank count, the cgroup limit and the
/// address space limit; the minimum over all ranks. Collective.
double measure_available_memory(const Communicator& comm);

/// Throws an input error if `bytes_per_rank` on any rank exceeds `measure_available_memory`. The message names the
/// computation as `subject` and ends with `hint`. Collective.
void require_memory(const Communicator& comm, double bytes_per_rank, std::string_view subject, std::string_view hint);

/// The peak resident memory of this process, in bytes.
double get_peak_memory();

}  // namespace posterium::parallel
