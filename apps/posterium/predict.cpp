#include <set>

#include "checkpoint_options.hpp"
#include "context_file.hpp"
#include "query_windows.hpp"

namespace posterium::cli {
namespace {

/// The output columns that the model computes.
struct PredictionColumns {
  std::vector<std::string> list_names(const model::Model& model) const {
    const io::Schema& schema = model.get_schema();
    if (!schema.is_classification()) {
      const auto& names = stats::Predictions::column_names;
      return prefix_target_names(schema, {names.begin(), is_mean_only ? names.begin() + 1 : names.end()});
    }
    std::vector<std::string> names{"label"};
    for (const std::string& name : schema.get_classes()) names.push_back("p_" + name);
    if (is_mean_only) return names;
    names.insert(names.end(), {"uncertainty", "abstain"});
    if (model.has_aleatoric_uncertainty()) names.insert(names.end(), {"aleatoric", "epistemic"});
    return names;
  }

  Matrix compute_values(model::Model& model, const io::Dataset& data, model::PredictOptions options) const {
    if (!model.get_schema().is_classification())
      return is_mean_only ? model.predict_mean(data, options) : model.predict(data, options).to_table(level);
    options.with_uncertainty = !is_mean_only;
    const Matrix table = model.classify(data, options).to_table();
    return Matrix(table.col_block({0, std::ssize(list_names(model))}));
  }

  double level = 0.95;
  bool is_mean_only = false;
};

/// The labels to write for the classes. A binary file gets their indices unless it can hold every name exactly.
std::vector<std::string> list_output_labels(const io::Schema& schema, bool is_binary) {
  std::vector<std::string> labels = schema.get_classes();
  std::set<double> numbers;
  for (const std::string& label : labels) {
    if (const auto number = parse_number(label); number && !is_lossy_as_number(label, *number)) numbers.insert(*number);
  }
  if (is_binary && numbers.size() < labels.size()) {
    for (std::size_t k = 0; k < labels.size(); ++k) labels[k] = std::to_string(k);
  }
  return labels;
}

}  // namespace

void run_predict(Job& job) {
  std::string model_path;
  std::string data_path;
  std::string output_path;
  std::vector<std::string> kept_names;
  PredictionColumns columns;
  PredictOptions options;
  DataOptions data_options;
  job.add_argument("model", model_path, "A fitted model");
  job.add_argument("data", data_path, "The rows to predict");
  job.add_table_output_option(output_path);
  job.add_option("--level P", &columns.level, "The probability of the prediction interval from lower to upper");
  job.add_option("--mean-only", &columns.is_mean_only, "Skip the uncertainty, which dominates the cost");
  job.add_option("--keep A,B", &kept_names, "Columns to copy to the output");
  job.add_option("--json", &job.prints_json, "With -o, print a summary as JSON");
  job.add_device_option();
  options.add_network_options(job);
  options.add_context_options(job);
  data_options.add_options(job);
  CheckpointOptions checkpoint_options(job);
  if (!job.start()) return;
  if (columns.level <= 0 || columns.level >= 1)
    throw_input_error("--level must be between 0 and 1, such as 0.95, not {}", columns.level);
  const std::vector<std::string> input_paths{model_path, data_path, options.context_path};
  io::require_writable_table(job.comm, output_path, job.list_input_paths(input_paths));

  checkpoint_options.open_checkpoint(output_path, input_paths);
  const auto model = options.load_model(job.context, model_path);
  const io::Schema& schema = model->get_schema();
  data_options.read_options.reads_targets = data_options.read_options.logs_dropped_rows = false;
  data_options.keep_empty_records();
  const MatchedTable input = data_options.open_matching_table(job.context, schema, data_path);
  const io::Table& table = *input.table;
  model->restrict_domains(data_options.read_options);
  const ContextFile context_file(job.context, *model, options, table, data_options);
  options.prediction.context = context_file.get_rows();

  std::vector<Index> kept_columns;
  std::vector<std::string> column_names;
  for (const std::string& name : kept_names) {
    kept_columns.push_back(io::find_column(table, name, "--keep"));
    column_names.push_back(table.get_column_names()[kept_columns.back()]);
  }
  column_names.append_range(columns.list_names(*model));
  const bool is_binary = io::Location(output_path).kind != io::FileKind::text;
  QueryWindows windows(job.context, input, data_options.read_options, kept_columns, is_binary);
  const Index row_count = windows.get_row_count();

  io::TableWriter writer(job.comm, output_path, row_count, std::ssize(column_names), column_names, Precision::float64,
                         job.context.checkpoint.get());
  Log log = job.context.log;
  Progress progress(log, "predicting");
  Range window_rows;  // Global indices.
  while (std::optional<QueryWindow> window = windows.take_next()) {
    window_rows = {window_rows.end, window_rows.end + job.comm.sum(window->count_rows())};
    if (window_rows.end <= writer.get_resumed_progress()) continue;
    if (window_rows.size() < row_count) job.context.log = {};  // The model's own progress would cover one window.
    context_file.match_task_keys(window->rows.data);
    const Matrix window_values =
        window->rows.restore_row_order(columns.compute_values(*model, window->rows.data, options.prediction));

    // A run with another rank count may have stopped within this window.
    const auto phase = job.context.phases.enter_phase("write");
    const Index local_row_count = window_values.rows();
    const Index first_local_row = window_rows.begin + job.comm.get_global_range(local_row_count).begin;
    const Index skipped_count = std::clamp<Index>(writer.get_resumed_progress() - first_local_row, 0, local_row_count);
    const View values = window_values.row_block({skipped_count, local_row_count});
    io::TextColumns& texts = window->kept_cells;
    for (std::vector<std::string>& cells : texts) cells.erase(cells.begin(), cells.begin() + skipped_count);
    const bool has_labels = schema.is_classification();
    if (has_labels) texts.push_back(writer.format_levels(list_output_labels(schema, is_binary), values.col(0)));
    writer.append(values.col_block({has_labels ? 1 : 0, values.cols()}), texts);
    if (window_rows.end < row_count) writer.record_progress(window_rows.end);
    progress.update(static_cast<double>(window_rows.end) / static_cast<double>(row_count));
  }
  writer.commit();
  checkpoint_options.remove_checkpoint();
  if (job.prints_json && !output_path.empty()) job.print_run_summary("predict", row_count);
}

}  // namespace posterium::cli
