#pragma once

#include "posterium/gp/solvers/solver.hpp"
#include "posterium/grid/grid.hpp"

namespace posterium::gp {

/// The banded solver's time divided by the iterative solver's; infinite where the banded solver does not apply.
double estimate_banded_cost_ratio(const Problem& problem, const grid::Grid& grid, const Covariance& covariance);

/// `grid` has one axis, and `problem` must outlive the solver. `solve_for_posterior` also reports `NotPositiveDefinite`
/// if the noise is so small that rounding errors would dominate the variances. Collective.
std::unique_ptr<Solver> make_banded_solver(parallel::Context& context, const Problem& problem, const grid::Grid& grid,
                                           const Covariance& covariance);

}  // namespace posterium::gp
