#include "harness.hpp"
#include "posterium/bnn/fit.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/gp/fit.hpp"
#include "posterium/nngp/fit.hpp"
#include "posterium/np/fit.hpp"

namespace posterium::benchmarks {
namespace {

/// The memory bandwidth, counted as in the STREAM triad.
void triad(benchmark::State& state) {
  constexpr Index length = 30'000'000;
  Matrix a(length, 1);
  Matrix b(length, 1);
  fill(a, 1);
  fill(b, 1);
  time_collectively(state, [&] {
    parallel_for_chunks(length, 1 << 18,
                        [&](Range chunk, int) { add_scaled(0.5, a.row_block(chunk), b.row_block(chunk)); });
  });
  state.counters["bytes"] = {24.0 * length * get_world_context().comm.size(),
                             benchmark::Counter::kIsIterationInvariantRate};
}
BENCHMARK(triad)->Apply(use_manual_seconds);

/// A fit with default options and 1,000 predictions. The arguments are the row count and the input count.
template <class Fit>
void fit_and_predict(benchmark::State& state, Fit fit) {
  const gp::Problem problem = make_synthetic_problem(state.range(0), state.range(1));
  const Matrix test_points = make_synthetic_problem(1000, state.range(1)).points;
  time_collectively(state, [&] { fit(io::Dataset(problem.points, problem.y)).predict(test_points); });
}
BENCHMARK_CAPTURE(fit_and_predict, gp, [](io::Dataset data) { return gp::fit(get_world_context(), std::move(data)); })
    ->Args({200, 1})
    ->Args({200, 500})
    ->Args({500, 8})
    ->Args({2'000'000, 2})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(fit_and_predict, nngp,
                  [](io::Dataset data) { return nngp::fit(get_world_context(), std::move(data)); })
    ->Args({200, 1})
    ->Args({8000, 500})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(fit_and_predict, bnn, [](io::Dataset data) { return bnn::fit(get_world_context(), std::move(data)); })
    ->Args({200, 1})
    ->Args({100'000, 8})
    ->Apply(use_manual_seconds);

/// A neural process on generated tasks. The arguments are the training step count and the test task count.
void fit_and_predict_tasks(benchmark::State& state) {
  const np::ContextTargetSplit test_tasks =
      np::generate_evaluation_tasks(get_world_context().comm, "gp:rbf", state.range(1), 1);
  time_collectively(state, [&] {
    np::fit(get_world_context(), np::make_generated_tasks("gp:rbf"), {.steps = state.range(0)})
        .predict(test_tasks.context, test_tasks.targets);
  });
}
BENCHMARK(fit_and_predict_tasks)->Args({10, 10})->Args({500, 3000})->Apply(use_manual_seconds);

}  // namespace
}  // namespace posterium::benchmarks
