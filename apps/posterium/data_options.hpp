#pragma once

#include "job.hpp"
#include "posterium/io/dataset.hpp"

namespace posterium::cli {

/// An open table, and a schema whose column positions refer to it.
struct MatchedTable {
  std::unique_ptr<io::Table> table;
  io::Schema schema;
};

/// The options for reading a table, for every subcommand that takes one. Functions that open a file are collective.
struct DataOptions {
  enum class Header { automatic, yes, no };

  /// Adds the options for the file's format and its missing values.
  void add_options(Job& job);
  void add_labels_option(Job& job);
  /// Adds the options that select the feature columns.
  void add_feature_options(Job& job);

  /// Treats a record of empty cells as a row with missing inputs, for output that has a row for each input row.
  void keep_empty_records();
  /// `format`, completed with the options that are stored outside it.
  io::Format make_format() const;

  /// Opens a table, and builds its schema from `selection` and the detected column types.
  MatchedTable open_table(parallel::Context& context, const std::string& path) const;
  /// Opens a table that has the columns of a model's `schema`. It logs a note if the noise column is absent.
  MatchedTable open_matching_table(parallel::Context& context, const io::Schema& schema, const std::string& path) const;
  /// Reads this rank's rows of a table that has the columns of `schema`.
  io::Dataset read_matching_rows(parallel::Context& context, const io::Schema& schema, const std::string& path,
                                 bool reads_targets) const;

  io::Format format;
  std::string date_order;
  Header header = Header::automatic;
  io::ColumnSelection selection;
  io::ReadOptions read_options;
};

}  // namespace posterium::cli
