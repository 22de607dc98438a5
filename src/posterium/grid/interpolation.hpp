#pragma once

#include "posterium/grid/grid.hpp"
#include "posterium/linalg/sparse.hpp"

namespace posterium::grid {

/// The sparse matrix W that interpolates from grid nodes to this rank's points. Each rank holds the nodes in
/// `comm.share(node_count)`. The constructor and both products are collective.
class Interpolation {
 public:
  /// `stencils` is the result of `Grid::compute_stencils` for this rank's points.
  Interpolation(const parallel::Communicator& comm, const Grid& grid, View stencils);
  Interpolation(const Interpolation&) = delete;
  Interpolation& operator=(const Interpolation&) = delete;
  ~Interpolation() = default;

  /// WX, where `x` has one row per local node.
  Matrix interpolate_from_nodes(View x) const { return make_transposed(weights_.multiply(make_transposed(x))); }
  /// WᵀX, where `x` has one row per local point.
  Matrix scatter_to_nodes(View x) const { return make_transposed(weights_.multiply_transposed(make_transposed(x))); }

 private:
  linalg::SparsityPattern pattern_;
  linalg::SparseMatrix weights_;
};

}  // namespace posterium::grid
