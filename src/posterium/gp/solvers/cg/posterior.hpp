#pragma once

#include "posterium/gp/solvers/cg/kernel_operator.hpp"
#include "posterium/gp/solvers/common/local_predictor.hpp"

namespace posterium::gp {

/// `alpha` is A⁻¹ times the residuals, with a row for each local point. Variances come from `predictor`, or from
/// conjugate gradient solves if `diagnostics.prediction_neighbor_count` is zero. Collective.
std::unique_ptr<Posterior> make_cg_posterior(parallel::Context& context, backend::Backend& backend,
                                             LocalPredictor predictor, View alpha,
                                             const SolverDiagnostics& diagnostics);

std::unique_ptr<Posterior> load_cg_posterior(parallel::Context& context, const Covariance& covariance,
                                             const SolverOptions& options, const SolverDiagnostics& diagnostics,
                                             const io::Arrays& arrays);

/// The local predictive variance decreases smoothly toward the exact variance as the neighbor count grows. This
/// extrapolates from two neighbor counts.
struct VarianceExtrapolation {
  /// Uses k/3 and `k` neighbors; or `k` and up to 3k for a point whose variance falls by a factor of more than 1.15.
  /// Collective.
  VarianceExtrapolation(const LocalPredictor& predictor, View points, Index k, Log* log = nullptr);

  /// Richardson extrapolation of the logarithm: fine · (fine/coarse)^`exponent`.
  Vector extrapolate_variances(double exponent) const;
  /// The median, over all ranks' points, of the exponent that reproduces `exact_variances`. Collective.
  double fit_exponent(const parallel::Communicator& comm, const Vector& exact_variances) const;

  Vector fine;
  Vector coarse;
};

/// The latent variances at this rank's `points`, by solves with `matrix`. Each has an error of about `tolerance` times
/// its entry of `variance_estimates`. Collective.
Vector solve_variances(const DistributedPoints& training_points, const Covariance& covariance,
                       linalg::LinearOperator& matrix, linalg::LinearOperator& preconditioner, View points,
                       const Vector& variance_estimates, double tolerance);

}  // namespace posterium::gp
