#pragma once

#include "posterium/backend/accelerator.hpp"
#include "posterium/gp/solvers/solver.hpp"

namespace posterium::gp {

/// What the cost of a solver depends on.
struct ProblemShape {
  Index row_count = 0;
  Index input_count = 0;
  /// The flops that GEMM could do in the time of one kernel entry.
  double entry_flops = 0;
  /// Whether the kernel is a network's, whose entries are expensive enough to cache in full.
  bool is_network = false;

  /// In so few dimensions, near neighbors screen off nearly all other points.
  bool is_low_dimensional() const { return input_count <= 3; }
};

/// Flops are those that GEMM on the CPU could do in the same time, summed over the ranks.
struct SolverCost {
  double bytes_per_rank = 0;
  double gradient_flops = 0;         ///< Of one `solve_for_gradient`, with its gradient.
  double posterior_flops = 0;        ///< Of `solve_for_posterior`, with its posterior.
  double device_bytes_per_rank = 0;  ///< The minimum, without caches.
};

/// The hardware of a job.
struct Resources {
  int rank_count = 1;
  int threads_per_rank = 1;
  double bytes_per_rank = 0;
  backend::Backend* backend = &backend::get_cpu_backend();
  /// Each rank's part of a GPU, if `backend` is one.
  std::optional<backend::DeviceResources> device{};

  /// In flop/s, summed over the ranks.
  double get_cpu_flop_rate() const { return backend::core_flop_rate * rank_count * threads_per_rank; }
  /// The flops of 10 s on every core, and on at least two.
  double get_flop_budget() const { return 10 * std::max(2 * backend::core_flop_rate, get_cpu_flop_rate()); }
  /// How many times as fast as a rank's cores its back end is.
  double get_speedup() const { return device ? device->flop_rate / (backend::core_flop_rate * threads_per_rank) : 1; }
  bool has_memory_for(const SolverCost& cost) const {
    return cost.bytes_per_rank < 0.8 * bytes_per_rank &&
           (!device || cost.device_bytes_per_rank < 0.95 * device->free_bytes);
  }
};

/// Up to this many rows, a dense solve evaluates the likelihood faster than an iterative one.
inline constexpr Index dense_training_rows = 6000;

/// A row of the solver registry. The functions with a default of null are optional.
struct SolverEntry {
  /// As in `--solver` and in model files.
  std::string_view name;
  enum class Method { direct, iterative, approximate } method;
  /// Why `auto` chose it.
  std::string_view reason;
  /// Whether most of its work runs on the back end, so that a GPU can speed it up.
  bool supports_gpu = false;
  /// The typical number of gradient evaluations on all rows.
  double evaluation_count = 6;
  /// Training subsets of up to this many rows use `cholesky` instead.
  Index max_dense_subset_rows = dense_training_rows;

  /// An error says why the solver cannot serve, and what to use instead. A network's `kernel` has no terms.
  std::expected<void, std::string> (*check_support)(const kernels::Kernel& kernel, const ProblemShape&) = nullptr;
  SolverCost (*estimate_cost)(const ProblemShape&, const SolverOptions&, const Resources&);
  /// Whether `auto` may choose it, once the earlier rows of the registry have declined.
  bool (*is_affordable)(const ProblemShape&, const SolverCost&, const Resources&);
  /// Throws an input error if this job cannot hold `row_count` rows. Collective.
  void (*require_capacity)(const parallel::Communicator&, Index row_count, const SolverOptions&) = nullptr;

  /// For a solver whose cost depends on the hyperparameters: whether it beats the other approximate solver at the
  /// `covariance` of a pilot fit. Such a solver always trains after a pilot fit. Collective.
  bool (*is_faster)(const parallel::Communicator&, const Problem&, const Covariance& covariance,
                    const SolverOptions&) = nullptr;
  /// Sets the sizes in `options` that the solver would choose for `covariance`, for a dry run. Collective.
  void (*choose_sizes)(const parallel::Communicator&, const Problem&, const Covariance& covariance,
                       SolverOptions& options) = nullptr;

  /// The problem must outlive the solver. Collective.
  std::unique_ptr<Solver> (*make_solver)(parallel::Context&, const Problem&, const SolverOptions&);
  /// Restores what `Posterior::arrays` saved, on any number of ranks. Collective.
  std::unique_ptr<Posterior> (*load_posterior)(parallel::Context&, const Covariance&, const SolverOptions&,
                                               const SolverDiagnostics&, const io::Arrays&);
};

/// `SolverEntry::make_solver` for a class whose constructor takes the same arguments.
template <class Implementation>
std::unique_ptr<Solver> construct_solver(parallel::Context& context, const Problem& problem,
                                         const SolverOptions& options) {
  return std::make_unique<Implementation>(context, problem, options);
}

}  // namespace posterium::gp
