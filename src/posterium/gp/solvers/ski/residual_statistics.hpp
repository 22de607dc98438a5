#pragma once

#include "posterium/gp/solvers/solver.hpp"

namespace posterium::gp {

/// Sufficient statistics of the component of the right-hand sides B that the reduction to a grid discards, which is
/// independent noise.
struct ResidualStatistics {
  double degrees_of_freedom = 0;
  Matrix gram;              ///< Empty if the rows are not reduced.
  double log_jacobian = 0;  ///< Of the transformation from the rows to the reduced problem.

  /// Adds the terms of this component to the `summary` of the reduced problem. `noise` is the noise variance of one
  /// row.
  SolveSummary complete_summary(SolveSummary summary, double noise) const;
  /// Adds the terms of this component to `derivatives`, for the observations B · `weights`.
  void add_derivatives(const Covariance& covariance, View weights, double noise, Derivatives& derivatives) const;
};

}  // namespace posterium::gp
