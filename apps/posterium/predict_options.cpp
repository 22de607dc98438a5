#include "predict_options.hpp"

namespace posterium::cli {

void PredictOptions::add_network_options(Job& job) {
  job.begin_section("Networks and classifiers");
  job.add_option("--abstain-fraction F", &prediction.abstention.fraction,
                 "Abstain above the uncertainty that this fraction of the validation rows exceeds");
  job.add_option("--abstain-above U", &prediction.abstention.max_uncertainty, "Abstain above this uncertainty");
  job.add_option("--samples N", &prediction.samples,
                 "The number of Monte Carlo samples (default: 20 for a bnn, 50 for a latent np)", 1);
  job.add_option("--seed N", &prediction.seed, "The seed of the samples");
}

void PredictOptions::add_context_options(Job& job) {
  job.begin_section("Neural processes");
  job.add_option("--context FILE", &context_path, "The observed rows");
  job.add_option("--task COLUMN", &task_column,
                 "The column that identifies each row's task (default: the training file's, if present)");
}

std::unique_ptr<model::Model> PredictOptions::load_model(parallel::Context& context, const std::string& path) const {
  std::unique_ptr<model::Model> model = model::load_model(context, path);
  const bool has_task_options = !context_path.empty() || !task_column.empty() || context_fraction || task_count;
  if (has_task_options && model->get_family() != model::Family::np) {
    throw_input_error("--context, --context-fraction, --task and --tasks are for neural processes, not {} models",
                      model::family_names[model->get_family()]);
  }
  return model;
}

std::vector<std::string> prefix_target_names(const io::Schema& schema, const std::vector<std::string>& names) {
  if (schema.targets.size() == 1) return names;
  std::vector<std::string> prefixed_names;
  for (const io::Column& target : schema.targets) {
    for (const std::string& name : names) prefixed_names.push_back(target.name + '_' + name);
  }
  return prefixed_names;
}

}  // namespace posterium::cli
