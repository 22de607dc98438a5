#pragma once

#include "posterium/linalg/cg.hpp"

/// Matrix functions from the Lanczos coefficients of conjugate gradients. The probe vectors z are random, with mean 0
/// and covariance P, the preconditioner.
namespace posterium::linalg {

struct Estimate {
  double value = 0;
  double standard_error = 0;
};

/// Estimates log |P⁻¹A| by stochastic Lanczos quadrature. `probes` holds the coefficients of at least two solves, and
/// `order` is the order of A. Rank-local.
Estimate estimate_log_determinant_ratio(std::span<const LanczosCoefficients> probes, Index order);

/// Transforms the columns of `probes` from samples of N(0, P) to samples of N(0, A). `preconditioner` applies P⁻¹, and
/// `tolerance` bounds the relative residual in the P⁻¹-norm. Collective.
Matrix transform_probe_covariance(const parallel::Communicator& comm, LinearOperator& a, LinearOperator& preconditioner,
                                  View probes, double tolerance);

}  // namespace posterium::linalg
