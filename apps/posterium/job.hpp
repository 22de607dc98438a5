#pragma once

#include "command_line.hpp"
#include "posterium/parallel/context.hpp"

namespace posterium::cli {

class Job;

struct Subcommand {
  std::string name;  ///< One or two words, such as "fit gp".
  std::string description;
  std::string example;
  void (*run)(Job&);
};

/// One run of a subcommand: its options, its ranks and its summary.
class Job : public CommandLine {
 public:
  /// `arguments` are those after the subcommand's name, and must outlive the job.
  Job(parallel::Context& job_context, const Subcommand& subcommand, std::span<const std::string> arguments);

  const std::string& get_subcommand_name() const { return subcommand_name_; }
  /// Adds --device, which sets `context.device`.
  void add_device_option();
  /// Adds -o for a table in any format, with standard output as the default.
  void add_table_output_option(std::string& path);
  /// Parses the options, and sets up the threads and the log. Returns false after printing the help. Collective.
  [[nodiscard]] bool start();
  /// The files that an output must not overwrite: `paths` and the configuration file.
  std::vector<std::string> list_input_paths(std::vector<std::string> paths) const;

  /// Prints `summary` as JSON or as text. Collective.
  void print_summary(const io::Json& summary) const;
  /// Prints `summary` with the run's resources, timings and options. Collective.
  void print_run_summary(io::Json summary) const;
  /// The same for a subcommand that fits no model. `workload` becomes the value of the key "model".
  void print_run_summary(const std::string& workload, Index row_count) const;

  parallel::Context& context;
  const parallel::Communicator& comm;
  /// Subcommands bind --json to this.
  bool prints_json = false;

 private:
  std::string subcommand_name_;
  std::span<const std::string> arguments_;
  std::optional<Index> thread_count_;
  bool is_quiet_ = false;
  Stopwatch stopwatch_;
};

void run_fit_gp(Job& job);
void run_fit_nngp(Job& job);
void run_fit_bnn(Job& job);
void run_fit_np(Job& job);
void run_predict(Job& job);
void run_score(Job& job);
void run_sample(Job& job);
void run_kernel_gp(Job& job);
void run_kernel_nngp(Job& job);
void run_report(Job& job);
void run_scaling(Job& job);
void run_inspect(Job& job);
void run_generate(Job& job);

}  // namespace posterium::cli
