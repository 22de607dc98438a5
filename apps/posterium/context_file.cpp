#include "context_file.hpp"

#include <set>

namespace posterium::cli {
namespace {

/// The key of the task whose name is that of `key` followed by ".0".
double compute_float_key(double key) { return io::compute_identifier_key(fmt::format("{}.0", key)); }

}  // namespace

ContextFile::ContextFile(parallel::Context& context, const model::Model& model, const PredictOptions& options,
                         const io::Table& query_table, DataOptions& query_options) {
  const std::optional<model::TaskMetadata> metadata = model.get_task_metadata();
  if (!metadata) return;
  if (options.context_path.empty()) {
    throw_input_error(
        "a neural process predicts from observed rows; give them with --context, in a file that may be empty below its "
        "header");
  }
  query_options.read_options.group_column = find_task_column(query_table, *metadata, options);

  DataOptions file_options = query_options;
  io::ReadOptions& read_options = file_options.read_options;
  file_options.format.row_limit.reset();
  file_options.format.empty_records = io::EmptyRecords::skip;
  read_options.reads_targets = read_options.allows_empty = true;
  read_options.labels_path.clear();
  const MatchedTable input = file_options.open_matching_table(context, model.get_schema(), options.context_path);
  if (find_task_column(*input.table, *metadata, options).empty() != read_options.group_column.empty()) {
    throw_input_error("only one of {} and {} has the task column {}; give it to both", query_table.get_path(),
                      options.context_path, quote_text(metadata->column));
  }
  rows_ = io::read_rows(context, *input.table, input.schema, read_options).data;

  const std::set<double> local_keys(std::from_range, rows_->group.flat());
  for (const double key : context.comm.all_gather(Vector(std::from_range, local_keys))) {
    task_keys_.emplace(compute_float_key(key), key);
    task_keys_[key] = key;  // An exact match overrides another task's alias.
  }
}

void ContextFile::match_task_keys(io::Dataset& query) const {
  if (!rows_) return;
  for (double& key : query.group.flat()) {
    auto entry = task_keys_.find(key);
    if (entry == task_keys_.end()) entry = task_keys_.find(compute_float_key(key));
    if (entry != task_keys_.end()) key = entry->second;
  }
}

std::string find_task_column(const io::Table& table, const model::TaskMetadata& metadata,
                             const PredictOptions& options) {
  if (!options.task_column.empty()) return options.task_column;
  const bool has_training_column =
      std::ranges::contains(table.get_column_names(), io::normalize_name(metadata.column), io::normalize_name);
  return has_training_column ? metadata.column : "";
}

}  // namespace posterium::cli
