#pragma once

#include "posterium/gp/solvers/solver.hpp"
#include "posterium/grid/grid.hpp"

namespace posterium::gp {

/// Conjugate gradients on a fixed `grid`, with a Vecchia factor as preconditioner, whose neighbors are chosen for
/// `covariance`. `problem` must outlive the solver. Collective.
std::unique_ptr<Solver> make_iterative_ski_solver(parallel::Context& context, const Problem& problem,
                                                  const grid::Grid& grid, const Covariance& covariance,
                                                  const SolverOptions& options);

}  // namespace posterium::gp
