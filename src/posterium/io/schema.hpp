#pragma once

#include <limits>

#include "posterium/io/model_file.hpp"
#include "posterium/io/table.hpp"

namespace posterium::io {

/// The columns of a training table that a model uses, and their roles.
struct Schema {
  std::vector<Column> features{};
  std::vector<Column> targets{};
  std::optional<Column> noise{};
  Index column_count = 0;  ///< Of the training table, unused columns included.
  bool has_names = false;  ///< Whether the training table has column names.
  std::vector<std::string> missing_markers{};
  /// Height, width and channels, if the features are the pixels of an image.
  std::vector<Index> image_shape{};
  /// Whether `noise` holds standard errors instead of variances.
  bool is_noise_std = false;
  LearnedDialect dialect{};

  /// The names of the inputs after one-hot encoding; a level is named "feature=level".
  std::vector<std::string> list_input_names() const;
  /// The features or image shape, targets and classes, for display.
  Json get_summary() const;
  bool is_classification() const { return targets.size() == 1 && targets[0].kind == ColumnKind::category; }
  const std::vector<std::string>& get_classes() const { return targets[0].levels; }

  TrainingHints make_hints() const;

  /// Features x1, x2, …, followed by the targets.
  static Schema make_default(Index feature_count, Index target_count);
};

std::vector<std::string> list_column_names(const std::vector<Column>& columns);
void to_json(Json& json, const Schema& schema);
void from_json(const Json& json, Schema& schema);

/// The column options. Each string is a column name or a one-based column number.
struct ColumnSelection {
  std::vector<std::string> targets;
  std::vector<std::string> features;
  std::vector<std::string> ignored;
  std::vector<std::string> categorical;
  std::string noise;
  std::string group;
  /// False if the table has only inputs.
  bool has_targets = true;
  bool is_noise_std = false;
  std::string group_option = "--holdout-by";  ///< For messages.
};

/// By default, the target is the last column without another role, and the features are the remaining such columns.
Schema select_columns(const Table& table, const ColumnSelection& selection);

/// Returns the zero-based index of the column with this name or one-based number. Error messages name `option`.
Index find_column(const Table& table, const std::string& name, std::string_view option);

/// Returns `schema` with the positions of its columns in `table`, matched by name if both have names and otherwise by
/// position. An absent target gets position −1, and an absent noise column is removed.
Schema match_columns(const Table& table, Schema schema);

}  // namespace posterium::io
