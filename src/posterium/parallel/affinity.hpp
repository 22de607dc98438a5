#pragma once

#include <vector>

#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// The CPUs in this rank's initial affinity mask. The hardware threads of one OpenMP place are adjacent.
std::vector<int> get_allowed_cpus();

/// This rank's fractional count of `allowed_cpus`, if the ranks that may use a CPU divide it equally. Collective over
/// `node_comm`, the ranks of one node.
double count_local_cpus(const Communicator& node_comm, const std::vector<int>& allowed_cpus);

/// OpenMP runtimes bind threads starting from the first OpenMP place, so ranks with overlapping masks collide. If
/// threads are bound and masks overlap, this rebinds each rank's `get_thread_count()` threads to separate CPUs.
/// Collective.
void distribute_bound_threads(const Communicator& comm);

}  // namespace posterium::parallel
