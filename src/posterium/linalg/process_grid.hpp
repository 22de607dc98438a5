#pragma once

#include <vector>

#include "posterium/parallel/communicator.hpp"

namespace posterium::linalg {

/// One dimension of ScaLAPACK's layout, as seen by one process: blocks are distributed cyclically.
struct CyclicAxis {
  Index extent = 0;
  Index block_length = 1;
  int process_count = 1;
  int process = 0;

  int get_owner(Index global) const { return static_cast<int>(global / block_length % process_count); }
  bool is_local(Index global) const { return get_owner(global) == process; }
  /// The number of local indices before `global`, which is its local index if it is local.
  Index to_local(Index global) const {
    const Index cycle = block_length * process_count;
    return global / cycle * block_length + std::clamp(global % cycle - process * block_length, Index{0}, block_length);
  }
  Range to_local(Range global) const { return {to_local(global.begin), to_local(global.end)}; }
  Index get_local_size() const { return to_local(extent); }
  /// This process's global indices, in ranges of `length`, which must divide `block_length`.
  std::vector<Range> list_local_ranges(Index length) const;
  std::vector<Range> list_local_blocks() const { return list_local_ranges(block_length); }
  std::vector<Index> list_local_indices() const;
};

/// The most nearly square grid of `rank_count` processes that has no more rows than columns.
struct GridShape {
  explicit GridShape(int rank_count);
  int rows = 1;
  int cols = 1;
};

/// The ranks of a communicator in a row-major grid, with its BLACS context. Construction is collective.
class ProcessGrid {
 public:
  explicit ProcessGrid(const parallel::Communicator& comm);
  ProcessGrid(const ProcessGrid&) = delete;
  ProcessGrid& operator=(const ProcessGrid&) = delete;
  ~ProcessGrid();

  const parallel::Communicator& get_comm() const { return comm_; }
  /// The ranks in this rank's grid row, numbered by their grid column.
  const parallel::Communicator& get_row_comm() const { return row_comm_; }
  /// The ranks in this rank's grid column, numbered by their grid row.
  const parallel::Communicator& get_col_comm() const { return col_comm_; }
  int get_rank(int row, int col) const { return row * row_comm_.size() + col; }
  int get_blacs_context() const { return blacs_context_; }

 private:
  parallel::Communicator comm_;
  parallel::Subcommunicator row_comm_;
  parallel::Subcommunicator col_comm_;
  int blacs_context_ = -1;
};

}  // namespace posterium::linalg
