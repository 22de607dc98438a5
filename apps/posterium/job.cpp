#include "job.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "posterium/backend/accelerator.hpp"
#include "posterium/core/random.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/io/output_file.hpp"
#include "posterium/parallel/affinity.hpp"
#include "posterium/parallel/resources.hpp"

namespace posterium::cli {
namespace {

constexpr Index max_thread_count = 4096;

std::string format_search_trial(const io::Json& trial) {
  std::vector<std::string> entries;
  for (const auto& [key, value] : trial.items()) entries.push_back(key + ' ' + io::format_value(value));
  return fmt::format("{}", fmt::join(entries, ", "));
}

/// Formats `object` as aligned lines of keys and values. It omits the options and the training curve.
std::string format_summary(const io::Json& object, int indent = 0) {
  std::string text;
  const auto append_line = [&](const std::string& key, const std::string& value) {
    text += fmt::format("{:{}}{:<{}} {}", "", indent, key, std::max(0, 24 - indent), value);
    text.replace(text.find_last_not_of(' ') + 1, std::string::npos, "\n");
  };
  const bool is_top_level = indent == 0;
  for (const auto& [key, value] : object.items()) {
    if (is_top_level && (key == "options" || key == "curve")) continue;
    if (is_top_level && key == "phases") {
      append_line(key, "  slowest   fastest (rank, in seconds)");
      for (const auto& [name, seconds] : value.items()) {
        append_line("  " + name,
                    fmt::format("{:9.3f} {:9.3f}", seconds["slowest"].get<double>(), seconds["fastest"].get<double>()));
      }
    } else if (is_top_level && key == "search") {
      append_line(key, "best first");
      for (const io::Json& trial : value) text += "  " + format_search_trial(trial) + '\n';
    } else if (value.is_object()) {
      append_line(key, "");
      text += format_summary(value, indent + 2);
    } else {
      append_line(key, io::format_value(value));
    }
  }
  return text;
}

/// The maximum and minimum time over the ranks, for each phase that rank 0 has entered. Collective.
io::Json reduce_phase_times(const parallel::Context& context) {
  const parallel::Communicator& comm = context.comm;
  const std::vector<PhaseTimer::Entry>& entries = context.phases.get_entries();
  const Index phase_count = comm.max(comm.is_root() ? std::ssize(entries) : Index{0});
  io::Json times = io::Json::object();
  for (Index i = 0; i < phase_count; ++i) {
    std::string name = comm.is_root() ? entries[i].name : "";
    comm.broadcast(name);
    const auto local_entry = std::ranges::find(entries, name, &PhaseTimer::Entry::name);
    const double seconds = local_entry == entries.end() ? 0 : local_entry->seconds;
    times[name] = {{"slowest", comm.max(seconds)}, {"fastest", comm.min(seconds)}};
  }
  return times;
}

/// Writes rank 0's `text`. Collective, so that a write error reaches every rank.
void write_standard_output(const parallel::Communicator& comm, const std::string& text) {
  io::OutputFile(comm, "").append(comm.is_root() ? text : "");
}

}  // namespace

Job::Job(parallel::Context& job_context, const Subcommand& subcommand, std::span<const std::string> arguments)
    : CommandLine(subcommand.name, subcommand.description, subcommand.example),
      context(job_context),
      comm(job_context.comm),
      subcommand_name_(subcommand.name),
      arguments_(arguments) {
  add_option("--threads N", &thread_count_, "Threads per rank (default: the node's cores divided among its ranks)", 1);
  add_option("--quiet", &is_quiet_, "Print no notes or progress");
}

void Job::add_device_option() {
  static constexpr EnumNames<parallel::Device, 3> device_names{"device", {"auto", "cpu", "cuda"}};
  add_choice("--device", context.device, device_names, "Where to compute; cuda needs an NVIDIA GPU");
}

void Job::add_table_output_option(std::string& path) {
  add_option("-o,--output FILE", &path, "A .csv, .tsv, .npy or .h5 file (default: standard output)");
}

bool Job::start() {
  std::optional<std::string> help;
  comm.run_collectively([&] { help = parse(arguments_); });
  if (help) {
    write_standard_output(comm, *help);
    return false;
  }
  // Each rank has read the configuration file through its own node's cache.
  const std::uint64_t options_hash = get_config_path().empty() ? 0 : hash_text(io::serialize_json(get_option_values()));
  if (comm.any(options_hash != comm.max(options_hash)))
    throw_input_error("ranks read different options from their --config file; wait until it is completely written");
  if (thread_count_ > max_thread_count)
    throw_input_error("--threads must be at most {}, not {}", max_thread_count, *thread_count_);
  const int default_thread_count = parallel::choose_thread_count(comm);
  if (!thread_count_)
    thread_count_ = std::getenv("OMP_NUM_THREADS") != nullptr ? get_thread_count() : default_thread_count;
  set_thread_count(static_cast<int>(*thread_count_));
  parallel::distribute_bound_threads(comm);
  if (comm.is_root() && !is_quiet_) context.log = Log(stderr);
  return true;
}

std::vector<std::string> Job::list_input_paths(std::vector<std::string> paths) const {
  paths.push_back(get_config_path());
  return paths;
}

void Job::print_summary(const io::Json& summary) const {
  write_standard_output(comm, prints_json ? io::serialize_json(summary) + '\n' : format_summary(summary));
}

void Job::print_run_summary(io::Json summary) const {
  summary["ranks"] = comm.size();
  summary["threads"] = get_thread_count();
  summary["device"] = context.has_chosen_gpu ? "cuda" : "cpu";
  summary["gpus"] = backend::count_gpus(context);
  summary["seconds"] = comm.max(stopwatch_.get_elapsed_seconds());
  summary["peak_memory_mb"] = comm.max(parallel::get_peak_memory()) / 1e6;
  summary["phases"] = reduce_phase_times(context);
  summary["options"] = get_option_values();
  print_summary(summary);
}

void Job::print_run_summary(const std::string& workload, Index row_count) const {
  print_run_summary(io::Json{{"model", workload}, {"rows", row_count}});
}

}  // namespace posterium::cli
