#pragma once

#include "posterium/linalg/block_cyclic.hpp"

namespace posterium::linalg {

/// The panel W of one step of a right-looking block algorithm on a square block-cyclic matrix A. W has a column for
/// each index of A. A rank holds the columns for its local rows of A, and those for its local columns.
class BlockPanel {
 public:
  /// `a` must outlive the panel.
  explicit BlockPanel(const DistributedMatrix& a);

  /// Sets the number of rows of W, which is at most the block length. The values become undefined.
  void set_height(Index height) { height_ = height; }
  /// The contiguous columns of W for the local rows, or the local columns, in the global range.
  MutableView view_for_rows(Range rows) const;
  MutableView view_for_cols(Range cols) const;

  /// Gives every rank its columns of W for two disjoint ranges of indices. Those for `rows` come from `view_for_rows`
  /// in grid column `root_col`, and those for `cols` from `view_for_cols` in grid row `root_row`. Collective.
  void broadcast(Range rows, int root_col, Range cols, int root_row);
  /// Aᵢⱼ −= WᵢᵀWⱼ on the lower triangle, for all i and j outside `skipped`, which is a range of whole blocks.
  void subtract_gram(Range skipped, DistributedMatrix& a) const;

 private:
  const DistributedMatrix& layout_;
  BackendMatrix row_storage_;
  BackendMatrix col_storage_;
  Index height_ = 0;
};

/// Splits a global range into tasks for a back end: `block_count` local blocks for each host thread, and one task on a
/// device, whose BLAS needs large operands.
std::vector<Range> split_into_tasks(const DenseBackend& backend, const CyclicAxis& axis, Range range,
                                    Index block_count);

}  // namespace posterium::linalg
