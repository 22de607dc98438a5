#pragma once

#include <functional>

#include "posterium/grid/grid.hpp"
#include "posterium/linalg/band_matrix.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::grid {

/// The factor R of W = QR, where W interpolates from the nodes of one axis to the points. R is upper triangular, and
/// its bandwidth is the stencil size minus 1.
struct UpperBandMatrix {
  Matrix diagonals;  ///< Entry (i, p) is R(i, i + p).

  Index get_order() const { return diagonals.rows(); }
  Index get_bandwidth() const { return diagonals.cols() - 1; }
  /// RᵀX
  Matrix multiply_transposed(View x) const;
  /// Writes the nonzero rows of Rx to `out`, and returns their range. `x` holds the entries in `nodes`; the rest are
  /// zero.
  Range multiply(Range nodes, std::span<const double> x, std::span<double> out) const;
  /// RTRᵀ, where T is the symmetric Toeplitz matrix whose first column is `column` followed by zeros.
  linalg::BandMatrix compute_toeplitz_congruence(std::span<const double> column) const;
};

/// Compresses a matrix B with one row per point to one row per grid node, in one pass, by W = QR. The result is a
/// sufficient statistic under i.i.d. noise, and is the same on every rank.
struct QrCompression {
  /// `grid` has one axis, and `points` holds this rank's points. `get_rows` returns a range of the local rows of B, and
  /// is called concurrently. Collective.
  QrCompression(const parallel::Communicator& comm, const Grid& grid, View points,
                const std::function<Matrix(Range)>& get_rows);

  UpperBandMatrix r;
  Matrix projection;     ///< QᵀB
  Matrix residual_gram;  ///< BᵀB − BᵀQQᵀB
};

}  // namespace posterium::grid
