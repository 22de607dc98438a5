#include "posterium/io/output_file.hpp"
#include "posterium/report/sections.hpp"
#include "score_options.hpp"

namespace posterium::cli {
namespace {

std::string get_file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

io::Dataset make_query(View features) { return {Matrix(features), Matrix(features.rows(), 0)}; }

}  // namespace

void run_report(Job& job) {
  ScoreOptions options;
  std::string output_path;
  job.add_option("-o,--output FILE", &output_path, "The HTML page (default: standard output)");
  options.add_options(job);
  if (!job.start()) return;
  const auto& [model_path, data_path, predict_options, data_options] = options;
  io::require_writable(job.comm, output_path,
                       job.list_input_paths({model_path, data_path, data_options.read_options.labels_path,
                                             predict_options.context_path}));

  const auto model = predict_options.load_model(job.context, model_path);
  const io::Json summary = model->get_summary();
  model::ScoreResult result = score_file(job.context, *model, data_path, data_options, predict_options);
  result.data.schema = model->get_schema();
  const bool is_classifier = model->get_schema().is_classification();
  const bool is_neural_process = model->get_family() == model::Family::np;
  model::PredictOptions prediction = predict_options.prediction;
  prediction.with_uncertainty = false;

  report::Page page(fmt::format("{} on {}", get_file_name(model_path),
                                data_path.empty() ? "generated tasks" : get_file_name(data_path)));
  page.add_properties(result.scores);
  if (is_classifier) {
    report::add_classification_section(page, job.comm, result.data, result.classification);
  } else {
    report::add_regression_section(page, job.comm, result.data, result.predictions);
  }
  if (is_neural_process) {
    report::add_tasks_section(page, job.comm, result.context, result.data, result.predictions);
  } else if (!is_classifier) {
    report::add_function_section(page, job.comm, result.data,
                                 [&](View features) { return model->predict(make_query(features), prediction); });
  }
  page.add_heading("The model");
  page.add_properties(summary);
  if (!is_neural_process) {
    report::add_importance_section(page, job.comm, result.data, [&](View features) {
      const io::Dataset query = make_query(features);
      return is_classifier ? model->classify(query, prediction).probabilities : model->predict_mean(query, prediction);
    });
  }
  report::add_training_section(page, summary);
  page.write(job.comm, output_path);
}

}  // namespace posterium::cli
