#pragma once

#include <map>

#include "data_options.hpp"
#include "predict_options.hpp"

namespace posterium::cli {

/// The observed rows in the --context file of a neural process. For a model of another family it does nothing.
class ContextFile {
 public:
  /// Reads `options.context_path`, and sets `query_options` to read the task column of `query_table`. Collective.
  ContextFile(parallel::Context& context, const model::Model& model, const PredictOptions& options,
              const io::Table& query_table, DataOptions& query_options);

  /// This rank's rows, or null for a model of another family.
  const io::Dataset* get_rows() const { return rows_ ? &*rows_ : nullptr; }
  /// pandas may write the task 7 as 7.0. Where the context has only the other spelling of a task of `query`, this
  /// replaces the task's key by the context's.
  void match_task_keys(io::Dataset& query) const;

 private:
  std::optional<io::Dataset> rows_;
  /// Maps the key of each task of the context, and that of its spelling with ".0", to the task's key.
  std::map<double, double> task_keys_;
};

/// The task column of `table`: --task, or else the training file's column if `table` has it, or else an empty string.
std::string find_task_column(const io::Table& table, const model::TaskMetadata& metadata,
                             const PredictOptions& options);

}  // namespace posterium::cli
