#include <cmath>

#include "harness.hpp"
#include "posterium/gp/inference/inference.hpp"
#include "posterium/gp/solvers/registry.hpp"
#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::benchmarks {
namespace {

void add_rate_counter(benchmark::State& state, const std::string& name, double amount_per_iteration) {
  state.counters[name] = {amount_per_iteration, benchmark::Counter::kIsIterationInvariantRate};
}

void dgemm(benchmark::State& state) {
  const Index n = state.range(0);
  Matrix a(n, n);
  Matrix c(n, n);
  fill(a, 0.5);
  fill(c, 0);
  time_collectively(state, [&] { linalg::gemm(1, a, linalg::transpose(a), 0, c); });
  add_rate_counter(state, "flops", 2 * std::pow(n, 3) * get_world_context().comm.size());
}
BENCHMARK(dgemm)->Arg(4000)->Apply(use_manual_seconds);

/// A matrix-free product with the kernel matrix. The argument is the input count.
void kernel_product(benchmark::State& state) {
  const Index n = 8000;
  const gp::Problem problem = make_synthetic_problem(n, state.range(0)).all_gather(get_world_context().comm);
  const gp::Covariance covariance = make_matern_covariance(state.range(0), 1);
  const View local_points = problem.points.row_block(get_world_context().comm.share(n));
  time_collectively(
      state, [&] { kernels::multiply_kernel_matrix(covariance.kernel, local_points, problem.points, problem.y); });
  add_rate_counter(state, "entries", std::pow(n, 2));
}
BENCHMARK(kernel_product)->Arg(2)->Arg(8)->Arg(26)->Apply(use_manual_seconds);

/// One evaluation of the log marginal likelihood and its gradient. The argument is the row count.
void cholesky_evaluation(benchmark::State& state) {
  const Index n = state.range(0);
  const gp::Problem problem = make_synthetic_problem(n, 8);
  const auto solver = gp::find_solver("cholesky").make_solver(get_world_context(), problem, {});
  const auto inference = gp::make_inference(problem);
  const gp::Covariance covariance = make_matern_covariance(8, 1);
  state.counters["log_likelihood"] =
      inference->evaluate_objective(*solver, covariance).value_or(gp::Evaluation{}).log_likelihood;
  time_collectively(state, [&] { inference->evaluate_objective(*solver, covariance); });
  add_rate_counter(state, "flops", std::pow(n, 3));
}
BENCHMARK(cholesky_evaluation)->Arg(300)->Arg(1000)->Arg(2000)->Arg(5000)->Apply(use_manual_seconds);

}  // namespace
}  // namespace posterium::benchmarks
