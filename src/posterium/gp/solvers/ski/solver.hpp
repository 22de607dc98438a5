#pragma once

#include "posterium/gp/solvers/solver_entry.hpp"

namespace posterium::gp {

/// KISS-GP (Wilson and Nickisch, 2015): K ≈ W K(grid, grid) Wᵀ, whose products take O(n + m log m) time.
extern const SolverEntry ski_entry;

}  // namespace posterium::gp
