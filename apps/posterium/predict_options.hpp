#pragma once

#include "job.hpp"
#include "posterium/model/model.hpp"

namespace posterium::cli {

/// The options of the subcommands that apply a fitted model.
struct PredictOptions {
  /// Adds the options of predict, score and report for Monte Carlo averaging and abstention.
  void add_network_options(Job& job);
  /// Adds --context and --task.
  void add_context_options(Job& job);

  /// Loads a model, and rejects the options that its family does not take. Collective.
  std::unique_ptr<model::Model> load_model(parallel::Context& context, const std::string& path) const;

  model::PredictOptions prediction;

  // For neural processes.
  std::string context_path;
  std::string task_column;
  std::optional<double> context_fraction;
  std::optional<Index> task_count;
};

/// Output column names: `names` for one target, and otherwise TARGET_name for each target in turn.
std::vector<std::string> prefix_target_names(const io::Schema& schema, const std::vector<std::string>& names);

}  // namespace posterium::cli
