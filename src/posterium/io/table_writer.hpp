#pragma once

#include "posterium/io/output_file.hpp"
#include "posterium/io/source.hpp"
#include "posterium/parallel/context.hpp"

namespace posterium::io {

/// `require_writable`, which also rejects a .gz path. Collective.
void require_writable_table(const parallel::Communicator& comm, const std::string& path,
                            const std::vector<std::string>& inputs);

using TextColumns = std::vector<std::vector<std::string>>;

/// Writes numbers as CSV, TSV, .npy or HDF5, by the extension of the path. In text, NaN is an empty cell. Collective.
class TableWriter {
 public:
  /// `row_count` is global, and `column_count` includes text columns. If `names` is empty, no header is written. With a
  /// `checkpoint`, the writer continues the partial output of an interrupted run.
  TableWriter(const parallel::Communicator& comm, const std::string& path, Index row_count, Index column_count,
              const std::vector<std::string>& names, Precision precision = Precision::float64,
              parallel::Checkpoint* checkpoint = nullptr);

  /// The last `progress` that the interrupted run saved with `record_progress`, or 0.
  Index get_resumed_progress() const { return file_.is_resumed() ? resume_state_.progress : 0; }
  /// Saves `progress` and the file position if a checkpoint is due. Does nothing for a stream, which cannot be resumed.
  void record_progress(Index progress);

  /// Whether `path` is a binary file, in which `write_transposed` can put blocks in any order.
  static bool supports_block_writes(const parallel::Communicator& comm, const std::string& path);
  /// Call before `write_transposed`.
  void begin_blocks() { file_.begin_random_access(row_count_ * column_count_ * get_element_bytes(precision_)); }
  /// Writes `block(i, j)` to row `first_row + j` and column `first_col + i`. Thread-safe and not collective.
  void write_transposed(Index first_row, Index first_col, View block);
  /// Whether `write_transposed` holds blocks in memory until `flush`.
  bool is_buffered() const { return file_.is_buffered(); }
  void flush() { file_.flush(); }

  /// Appends every rank's `local_rows` in rank order, each preceded by its cells of `leading_columns`. For a binary
  /// file, those cells must be numeric.
  void append(View local_rows, const TextColumns& leading_columns = {});
  /// Returns the names of `level_indices`, or the indices if the file is binary and a name is not numeric. Not
  /// collective.
  std::vector<std::string> format_levels(const std::vector<std::string>& levels,
                                         std::span<const double> level_indices) const;
  void commit() { file_.commit(); }

 private:
  struct ResumeState {
    Index progress = 0;
    Index position = 0;  ///< The byte offset of the next append.
  };
  ResumeState load_resume_state() const;

  parallel::Communicator comm_;
  Location location_;
  char separator_;
  Index row_count_;
  Index column_count_;
  Precision precision_;
  parallel::Checkpoint* checkpoint_;
  ResumeState resume_state_;
  OutputFile file_;
};

/// Writes every rank's rows, in rank order. Collective.
void write_table(const parallel::Communicator& comm, const std::string& path, View local_rows,
                 const std::vector<std::string>& names);

/// Writes rank 0's rows of text as CSV. Collective.
void write_text_rows(const parallel::Communicator& comm, const std::string& path,
                     const std::vector<std::vector<std::string>>& rows);

/// Writes a table that may be larger than memory, in batches. Each rank calls `make_rows` with the global range of its
/// rows of each batch. Collective.
void write_table(parallel::Context& context, const std::string& path, Index row_count, Index column_count,
                 const std::vector<std::string>& names, const std::function<Matrix(Range)>& make_rows);

}  // namespace posterium::io
