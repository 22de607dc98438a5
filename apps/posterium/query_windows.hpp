#pragma once

#include <cstdio>

#include "data_options.hpp"
#include "posterium/io/table_writer.hpp"

namespace posterium::cli {

/// This rank's rows of one window, a few megabytes of a query file, and their cells in the --keep columns.
struct QueryWindow {
  io::LoadedRows rows;
  io::TextColumns kept_cells;

  /// Includes the dropped rows.
  Index count_rows() const { return rows.data.rows() + std::ssize(rows.dropped_rows); }
};

/// Reads a query file in bounded memory. The constructor parses and validates all of it, so that a bad row costs no
/// prediction and leaves no partial stream, and spools the parsed windows to a temporary file on each rank. An array
/// needs no parsing, so it is read again instead; so is text whose spool does not fit. All functions are collective.
class QueryWindows {
 public:
  /// With `needs_numeric_cells`, the cells of `kept_columns` must be numbers that a double holds exactly.
  QueryWindows(parallel::Context& context, const MatchedTable& input, io::ReadOptions read_options,
               std::vector<Index> kept_columns, bool needs_numeric_cells);

  /// The row count of the file, including dropped rows. Not collective.
  Index get_row_count() const { return row_count_; }
  /// Returns the next window, or nullopt after the last.
  std::optional<QueryWindow> take_next();

 private:
  QueryWindow read_window();
  void convert_to_numbers(Index column, std::vector<std::string>& cells) const;
  void open_spool();
  /// Returns false if the spool is unavailable or full. Not collective.
  bool write_to_spool(const QueryWindow& window);
  QueryWindow read_from_spool();

  parallel::Context& context_;
  const MatchedTable& input_;
  io::ReadOptions read_options_;
  std::vector<Index> kept_columns_;
  bool needs_numeric_cells_;
  Index row_count_ = 0;
  Index remaining_window_count_ = 0;
  std::optional<QueryWindow> first_window_;  ///< In memory, so that a small file needs no spool.
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> spool_{nullptr, std::fclose};
  Index max_spool_bytes_ = std::numeric_limits<Index>::max();
  bool is_spooled_;
};

/// Whether `text`, which has the value `number`, is an identifier such as 007 that the number does not preserve.
bool is_lossy_as_number(std::string_view text, double number);

}  // namespace posterium::cli
