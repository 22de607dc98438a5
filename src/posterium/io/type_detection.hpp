#pragma once

#include "posterium/io/schema.hpp"

/// Infers the kinds and levels of columns. Functions that take a communicator are collective.
namespace posterium::io {

/// Detects the date and categorical columns of `schema.features`, and sets their date orders and levels.
void infer_features(const parallel::Communicator& comm, Table& table, const ColumnSelection& selection, Schema& schema);

/// Changes the date order of a query's columns where their first rows rule out the training order. Returns a note
/// for each change.
std::vector<std::string> adapt_date_orders(const Table& table, Schema& schema);

/// The column of group keys that `name` selects.
Column make_group_column(const Table& table, const std::string& name);

/// Rejects a regression target that holds text or dates. `is_default` is true if users did not select the targets.
void require_numeric_targets(const Table& table, const std::vector<Column>& targets, bool is_default);

/// `automatic` classifies text, booleans, and the integers of a label file.
enum class Task { automatic, regress, classify };

/// Converts a single target to a category and sets its levels, if `task` resolves to classification.
void infer_classes(const parallel::Communicator& comm, Table& table, Task task, bool is_label_file,
                   std::vector<Column>& targets);

/// Returns a note for each column with a repeated outlier that may be a missing-value sentinel, such as −999. `x` has a
/// column for each of the schema's inputs.
std::vector<std::string> find_missing_codes(const parallel::Communicator& comm, const Schema& schema, View x, View y);

/// Returns a note for each categorical column in which a word such as NA could be either a level or a missing value.
std::vector<std::string> describe_marker_levels(const Table& table, const Schema& schema);

/// Returns a note for each date or categorical column, and for each pair of levels with nearly equal spellings.
std::vector<std::string> describe_columns(const Schema& schema);

}  // namespace posterium::io
