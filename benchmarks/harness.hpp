#pragma once

#include <benchmark/benchmark.h>

#include "posterium/gp/problem.hpp"
#include "posterium/parallel/context.hpp"

namespace posterium::benchmarks {

/// The context of `MPI_COMM_WORLD`.
parallel::Context& get_world_context();

/// Reports the slowest rank's time for `workload`, so that all ranks choose the same iteration count. Collective.
void time_collectively(benchmark::State& state, const std::function<void()>& workload);

/// This rank's part of the data set of `posterium generate`, as a problem with a zero mean.
gp::Problem make_synthetic_problem(Index row_count, Index input_count);

/// A Matérn 3/2 kernel of variance 1 with `lengthscale` for each input, and a noise variance of 0.01.
gp::Covariance make_matern_covariance(Index input_count, double lengthscale);

/// For `BENCHMARK(…)->Apply`: reports the times of `time_collectively`, in seconds.
void use_manual_seconds(benchmark::internal::Benchmark* benchmark);

}  // namespace posterium::benchmarks
