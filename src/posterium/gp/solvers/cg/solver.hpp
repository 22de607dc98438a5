#pragma once

#include "posterium/gp/solvers/solver_entry.hpp"

namespace posterium::gp {

/// Exact inference to a tolerance, by preconditioned conjugate gradients: O(n²) time, and no n × n matrix.
extern const SolverEntry cg_entry;

}  // namespace posterium::gp
