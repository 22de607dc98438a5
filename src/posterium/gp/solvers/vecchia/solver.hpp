#pragma once

#include "posterium/gp/solvers/solver_entry.hpp"

namespace posterium::gp {

/// Inference in O(n) time and memory, with inducing points and nearest neighbors in place of the covariance.
extern const SolverEntry vecchia_entry;

}  // namespace posterium::gp
