#include "harness.hpp"
#include "posterium/gp/inference/inference.hpp"
#include "posterium/gp/solvers/registry.hpp"
#include "posterium/parallel/resources.hpp"

namespace posterium::benchmarks {
namespace {

/// One evaluation of the log marginal likelihood and its gradient. The arguments are the row count and the input count.
/// The neighbor search is timed separately, as training reuses its result.
void evaluation(benchmark::State& state, const char* solver_name, double lengthscale) {
  const gp::Problem problem = make_synthetic_problem(state.range(0), state.range(1));
  const gp::Covariance covariance = make_matern_covariance(state.range(1), lengthscale);
  const auto solver = gp::find_solver(solver_name).make_solver(get_world_context(), problem, {});
  const auto inference = gp::make_inference(problem);
  const Stopwatch stopwatch;
  solver->adapt_structure(covariance);
  state.counters["set_up_seconds"] = stopwatch.get_elapsed_seconds();
  time_collectively(state, [&] { inference->evaluate_objective(*solver, covariance); });
  state.counters["peak_mb"] = get_world_context().comm.max(parallel::get_peak_memory()) / 1e6;
}
BENCHMARK_CAPTURE(evaluation, vecchia_rough, "vecchia", 0.002)
    ->Args({100'000, 2})
    ->Args({1'000'000, 2})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(evaluation, vecchia_smooth, "vecchia", 0.3)
    ->Args({100'000, 2})
    ->Args({1'000'000, 2})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(evaluation, cg, "cg", 1.0)->Args({20'000, 8})->Apply(use_manual_seconds);

}  // namespace
}  // namespace posterium::benchmarks
