#pragma once

#include "posterium/gp/solvers/common/vecchia_factor.hpp"
#include "posterium/gp/solvers/solver.hpp"

namespace posterium::gp {

/// The gradient and the information matrix of the Vecchia log likelihood. `regression` is that of the standardized
/// residuals. Collective.
Derivatives compute_vecchia_derivatives(const VecchiaFactor& factor, const Covariance& covariance,
                                        const VecchiaFactor::Regression& regression);

}  // namespace posterium::gp
