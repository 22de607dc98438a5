#pragma once

#include "posterium/gp/solvers/registry.hpp"
#include "posterium/io/dataset.hpp"

namespace posterium::gp {

/// The solvers that a fit would use, and what it would cost.
struct Plan {
  const SolverEntry* solver = nullptr;
  /// Evaluates the likelihood in training, on all rows and on the subsets that are too large for `cholesky`.
  const SolverEntry* training_solver = nullptr;
  /// If not null, it replaces both where its `is_faster` holds for the hyperparameters.
  const SolverEntry* alternative = nullptr;
  std::string reason{};
  SolverOptions options{};
  /// Training subsets of up to this many rows use `cholesky`.
  Index max_dense_subset_rows = 0;
  double bytes_per_rank = 0;
  double device_bytes_per_rank = 0;
  /// The flops that GEMM could do in the same time.
  double flops = 0;

  /// `alternative` if it is faster for `covariance`, and otherwise `planned`. Collective.
  const SolverEntry& choose_solver(const SolverEntry& planned, const parallel::Communicator& comm,
                                   const Problem& problem, const Covariance& covariance) const;
};

using Planner = std::function<Plan(const Resources&)>;

/// Returns the plan of `planner` for the CPU or for the GPUs, as `context.device` asks, for a job of `rank_count` ranks
/// like those of `context`. Collective.
Plan choose_device(parallel::Context& context, int rank_count, const Planner& planner);

/// Plans a fit with the solver named `solver_name`, which may be `auto`. Throws an input error if that solver does not
/// support the kernel.
Plan plan_solvers(std::string_view solver_name, const kernels::Kernel& kernel, const ProblemShape& shape,
                  SolverOptions options, const Resources& resources);

/// Plans `gp::fit` for `row_count` rows with the columns of `schema`.
Plan plan_fit(const io::Schema& schema, Index row_count, const Options& options, const Resources& resources);

/// `plan_fit` after a pilot fit to a subset, whose lengthscales give the size of a grid and the number of inducing
/// points. Collective.
Plan plan_fit_with_pilot(parallel::Context& context, const io::Dataset& data, Options options, int rank_count);

/// Restores the posterior of a model that was fitted to `row_count` rows, on the device that `choose_device` picks.
/// Collective.
std::unique_ptr<Posterior> load_posterior(parallel::Context& context, std::string_view solver_name, Index row_count,
                                          const Covariance& covariance, const SolverDiagnostics& accuracy,
                                          const io::Arrays& arrays);

/// Throws an input error if this job cannot carry out `plan` for `row_count` rows. Collective.
void require_feasible(const parallel::Communicator& comm, const Plan& plan, Index row_count);

}  // namespace posterium::gp
