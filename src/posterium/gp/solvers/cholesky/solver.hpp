#pragma once

#include "posterium/gp/solvers/solver_entry.hpp"

namespace posterium::gp {

/// Exact inference on the dense covariance matrix: O(n³) time and O(n²) memory.
extern const SolverEntry cholesky_entry;

}  // namespace posterium::gp
