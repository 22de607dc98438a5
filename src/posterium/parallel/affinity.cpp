#include "posterium/parallel/affinity.hpp"

#include <omp.h>
#include <sched.h>

#include "posterium/core/threads.hpp"

namespace posterium::parallel {
namespace {

/// Assigns `requested_count` CPUs to this rank. Ranks choose in ascending order of mask size, and each takes its CPUs
/// with the lowest load. Collective.
std::vector<int> assign_cpus(const Communicator& node_comm, const std::vector<int>& allowed_cpus,
                             Index requested_count) {
  const auto mask_sizes = node_comm.all_gather(std::vector<Index>{std::ssize(allowed_cpus)});
  const auto requested_counts = node_comm.all_gather(std::vector<Index>{requested_count});
  auto all_cpus = node_comm.all_gather(allowed_cpus);
  std::vector<Index> offsets(mask_sizes.size());
  std::exclusive_scan(mask_sizes.begin(), mask_sizes.end(), offsets.begin(), Index{0});
  std::vector<Index> ranks = list_indices({0, node_comm.size()});
  std::ranges::stable_sort(ranks, {}, [&](Index rank) { return mask_sizes[rank]; });

  std::vector<int> cpu_loads(CPU_SETSIZE);
  for (const Index rank : ranks) {
    const auto cpus = std::span(all_cpus).subspan(offsets[rank], mask_sizes[rank]);
    std::ranges::stable_sort(cpus, {}, [&](int cpu) { return cpu_loads[cpu]; });
    for (const int cpu : cpus.first(requested_counts[rank])) ++cpu_loads[cpu];
  }
  const auto first = all_cpus.begin() + offsets[node_comm.rank()];
  return {first, first + requested_count};
}

}  // namespace

std::vector<int> get_allowed_cpus() {
  std::vector<int> cpus;
  // libgomp binds the main thread to one OpenMP place before main(), so only the place list records the initial mask.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> place_cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, place_cpus.data());
    for (const int cpu : place_cpus) {
      if (cpu < CPU_SETSIZE && !std::ranges::contains(cpus, cpu)) cpus.push_back(cpu);
    }
  }
  if (!cpus.empty()) return cpus;
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

double count_local_cpus(const Communicator& node_comm, const std::vector<int>& allowed_cpus) {
  Vector rank_counts(CPU_SETSIZE);
  for (const int cpu : allowed_cpus) rank_counts[cpu] = 1;
  node_comm.sum_in_place(rank_counts);
  double count = 1e-6;  // Keeps a rounding error from truncating an integer count downward.
  for (const int cpu : allowed_cpus) count += 1 / rank_counts[cpu];
  return count;
}

void distribute_bound_threads(const Communicator& comm) {
  const auto node_comm = Subcommunicator::split_by_node(comm);
  const std::vector<int> allowed_cpus = get_allowed_cpus();
  const auto local_count = static_cast<Index>(count_local_cpus(node_comm, allowed_cpus));
  const Index thread_count = get_thread_count();
  const auto cpus =
      assign_cpus(node_comm, allowed_cpus, std::min(std::max(local_count, thread_count), std::ssize(allowed_cpus)));
  if (omp_get_num_places() == 0 || local_count == std::ssize(allowed_cpus)) return;
  parallel_for(thread_count, [&](Index thread, int) {
    const Index first = thread * std::ssize(cpus) / thread_count;
    const Index last = std::max(first + 1, (thread + 1) * std::ssize(cpus) / thread_count);
    cpu_set_t mask{};
    for (Index i = first; i < last; ++i) CPU_SET(cpus[i], &mask);
    sched_setaffinity(0, sizeof mask, &mask);
  });
}

}  // namespace posterium::parallel
