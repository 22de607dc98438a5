#pragma once

#include <array>
#include <vector>

#include "posterium/linalg/dense_backend.hpp"
#include "posterium/linalg/process_grid.hpp"
#include "posterium/linalg/tile.hpp"

namespace posterium::linalg {

/// The block length for a square matrix: long enough for GEMM's full rate, and short enough to balance the ranks.
Index choose_block_length(const DenseBackend& backend, Index order, int rank_count);
/// The number of entries of a square matrix on the rank that holds most.
Index get_max_local_size(const DenseBackend& backend, Index order, int rank_count);
/// ScaLAPACK's offsets into a local matrix are 32-bit. One rank uses LAPACK, which has no such limit.
bool fits_scalapack_indices(const DenseBackend& backend, Index order, int rank_count);

/// A matrix in the 2-D block-cyclic layout, in the memory of a back end. Symmetric and triangular matrices use the
/// lower triangle.
class DistributedMatrix {
 public:
  /// A matrix of zeros. `grid` and `backend` must outlive it. Collective.
  DistributedMatrix(const ProcessGrid& grid, DenseBackend& backend, Index rows, Index cols, Index block_length);
  DistributedMatrix(DistributedMatrix&&) = default;

  /// A matrix of zeros with the same grid, back end and block length. Collective.
  DistributedMatrix make_similar(Index rows, Index cols) const {
    return {*grid_, *backend_, rows, cols, row_axis_.block_length};
  }

  const ProcessGrid& get_grid() const { return *grid_; }
  const parallel::Communicator& get_comm() const { return grid_->get_comm(); }
  DenseBackend& get_backend() const { return *backend_; }
  const CyclicAxis& get_row_axis() const { return row_axis_; }
  const CyclicAxis& get_col_axis() const { return col_axis_; }
  /// The rank that holds the first entry of `tile`.
  int get_owner(Tile tile) const {
    return grid_->get_rank(row_axis_.get_owner(tile.rows.begin), col_axis_.get_owner(tile.cols.begin));
  }

  MutableView get_local_view() { return storage_.view().row_block({0, row_axis_.get_local_size()}); }
  View get_local_view() const { return storage_.view().row_block({0, row_axis_.get_local_size()}); }
  /// The local entries among those of `tile`.
  MutableView operator[](Tile tile) { return view_tile(tile); }
  View operator[](Tile tile) const { return view_tile(tile); }

  /// This rank's tiles, whose sides are at most `max_length`: a power of two, or at least the block length.
  std::vector<Tile> list_tiles(Index max_length) const;
  /// Those of `list_tiles` on and below the diagonal.
  std::vector<Tile> list_lower_tiles(Index max_length) const;
  /// The global ranges of this rank's diagonal blocks.
  std::vector<Range> list_diagonal_blocks() const;
  /// ScaLAPACK's array descriptor.
  std::array<int, 9> make_descriptor() const;

 private:
  MutableView view_tile(Tile tile) const {
    return storage_.view().block(row_axis_.to_local(tile.rows), col_axis_.to_local(tile.cols));
  }

  const ProcessGrid* grid_;
  DenseBackend* backend_;
  CyclicAxis row_axis_;
  CyclicAxis col_axis_;
  BackendMatrix storage_;
};

// These are collective. Views and results are in host memory, replicated on every rank.

/// Returns LB.
Matrix multiply_lower(const DistributedMatrix& l, View b);
/// Returns BᵀAB for a symmetric A.
Matrix compute_quadratic_form(const DistributedMatrix& a, View b);
Vector compute_squared_row_norms(const DistributedMatrix& a);

}  // namespace posterium::linalg
