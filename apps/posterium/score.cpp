#include "score_options.hpp"

namespace posterium::cli {

void run_score(Job& job) {
  ScoreOptions options;
  job.add_option("--json", &job.prints_json, "Print the scores as JSON");
  options.add_options(job);
  if (!job.start()) return;
  const auto& [model_path, data_path, predict_options, data_options] = options;

  const auto model = predict_options.load_model(job.context, model_path);
  io::Json summary = score_file(job.context, *model, data_path, data_options, predict_options).scores;
  if (!job.prints_json) {
    job.print_summary(summary);
    return;
  }
  summary["model"] = model::family_names[model->get_family()];
  job.print_run_summary(summary);
}

}  // namespace posterium::cli
