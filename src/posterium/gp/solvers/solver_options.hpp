#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/gp/options.hpp"

namespace posterium::gp {

/// What a solver is asked to do: the users' choices, as in `Options`, and the callers' own.
struct SolverOptions {
  double tolerance = default_tolerance;
  std::optional<Index> neighbors{};
  std::optional<Index> landmarks{};
  std::vector<Index> grid{};
  Interpolation interpolation = Interpolation::cubic;
  std::uint64_t seed = 0;
  /// Whether memory must suffice for gradients.
  bool needs_gradient = true;
  /// Whether an iterative solver spends probes on the log determinant when it solves for a posterior.
  bool needs_likelihood = true;
  /// The number of rows that also get leave-one-out predictions, for a problem with no trend. `ski` gives none.
  Index leave_one_out_count = 0;
  backend::Backend* backend = &backend::get_cpu_backend();
};

inline SolverOptions make_solver_options(const Options& options) {
  return {options.tolerance,     options.neighbors, options.landmarks, options.grid,
          options.interpolation, options.seed,      options.optimize};
}

}  // namespace posterium::gp
