#pragma once

#include "posterium/core/matrix.hpp"

namespace posterium::linalg {

/// q(x) = value + gᵀx + ½xᵀHx, where g is `gradient` and H is `curvature`, which is positive semi-definite.
struct QuadraticModel {
  double value = 0;
  Vector gradient;
  Matrix curvature;

  /// q(x) − q(0)
  double compute_change(std::span<const double> x) const;
  /// The minimizer of q subject to `lower_bounds` ≤ x ≤ `upper_bounds`, by TAO: the trust-region subproblem. The box
  /// must contain 0, and the diagonal of H must be positive. Rank-local.
  Vector minimize_in_box(Vector lower_bounds, Vector upper_bounds) const;
};

}  // namespace posterium::linalg
