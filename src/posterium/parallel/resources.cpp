#include "posterium/parallel/resources.hpp"

#include <sys/resource.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>

#include "posterium/core/error.hpp"
#include "posterium/core/text.hpp"
#include "posterium/parallel/affinity.hpp"

namespace posterium::parallel {
namespace {

namespace fs = std::filesystem;

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// Parses the whitespace-separated token that follows `key` in the file, or the first token if `key` is empty.
std::optional<double> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  std::string token;
  while (!key.empty() && file >> token && token != key) {
  }
  return file >> token ? parse_number(token) : std::nullopt;
}

/// The directories of this process's cgroups (version 1 or 2) and of their ancestors, any of which may set a limit.
std::vector<fs::path> list_cgroup_directories() {
  std::vector<fs::path> directories;
  std::ifstream file("/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    directories.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path& component : fs::path(path).relative_path())
      directories.push_back(directories.back() / component);
  }
  return directories;
}

/// The bytes available to all ranks of this node.
double measure_node_memory() {
  double bytes = 1024 * read_number("/proc/meminfo", "MemAvailable:").value_or(unlimited);
  for (const fs::path& directory : list_cgroup_directories()) {
    // The page cache counts toward the limit but is reclaimable, so only anonymous memory is subtracted.
    for (const auto& [limit_file, usage_key] :
         {std::pair("memory.max", "anon"), {"memory.limit_in_bytes", "total_rss"}}) {
      if (const auto limit_bytes = read_number(directory / limit_file)) {
        bytes = std::min(bytes, *limit_bytes - read_number(directory / "memory.stat", usage_key).value_or(0));
      }
    }
  }
  return bytes;
}

/// The unmapped bytes under `ulimit -v`.
double measure_free_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  return static_cast<double>(limit.rlim_cur) - 1024 * read_number("/proc/self/status", "VmSize:").value_or(0);
}

/// The cgroup CPU quota, in cores.
double read_cpu_quota() {
  double core_count = unlimited;
  for (const fs::path& directory : list_cgroup_directories()) {
    double quota = 0;
    double period = 0;
    if (std::ifstream(directory / "cpu.max") >> quota >> period) core_count = std::min(core_count, quota / period);
  }
  return core_count;
}

}  // namespace

int choose_thread_count(const Communicator& comm) {
  const auto node_comm = Subcommunicator::split_by_node(comm);
  const double core_count = count_local_cpus(node_comm, get_allowed_cpus());
  return std::max(1, static_cast<int>(std::min(core_count, read_cpu_quota() / node_comm.size()) + 1e-6));
}

double measure_available_memory(const Communicator& comm) {
  return comm.min(
      std::min(measure_node_memory() / Subcommunicator::split_by_node(comm).size(), measure_free_address_space()));
}

void require_memory(const Communicator& comm, double bytes_per_rank, std::string_view subject, std::string_view hint) {
  const double required_bytes = comm.max(bytes_per_rank);
  if (required_bytes < 50e6) return;  // Too small to justify reading the limits.
  if (const double available_bytes = measure_available_memory(comm); required_bytes > available_bytes) {
    throw_input_error("{} needs {} of memory a rank, and {} is free{}; {}", subject, format_bytes(required_bytes),
                      format_bytes(available_bytes),
                      comm.min(measure_free_address_space()) < required_bytes ? " under ulimit -v" : "", hint);
  }
}

double get_peak_memory() { return 1024 * read_number("/proc/self/status", "VmHWM:").value_or(0); }

}  // namespace posterium::parallel
