#include "harness.hpp"

#include <dlfcn.h>

#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/kernels/expression.hpp"
#include "posterium/kernels/simd.hpp"
#include "posterium/stats/synthetic.hpp"

namespace posterium::benchmarks {
namespace {

class SilentReporter final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>&) override {}
};

/// On an unrecognized CPU, OpenBLAS falls back to a slow kernel, which invalidates comparisons with dgemm.
std::string get_blas_core_name() {
  void* symbol = dlsym(RTLD_DEFAULT, "openblas_get_corename");
  return symbol != nullptr ? reinterpret_cast<char* (*)()>(symbol)() : "not OpenBLAS";
}

}  // namespace

parallel::Context& get_world_context() {
  static parallel::Context context{parallel::Communicator(MPI_COMM_WORLD)};
  return context;
}

void time_collectively(benchmark::State& state, const std::function<void()>& workload) {
  while (state.KeepRunning()) {
    get_world_context().comm.barrier();
    const Stopwatch stopwatch;
    workload();
    state.SetIterationTime(get_world_context().comm.max(stopwatch.get_elapsed_seconds()));
  }
}

gp::Problem make_synthetic_problem(Index row_count, Index input_count) {
  const Matrix table =
      stats::SyntheticGenerator{input_count, 0.2 * std::sqrt(static_cast<double>(input_count))}.generate_rows(
          get_world_context().comm.share(row_count));
  return {Matrix(table.col_block({0, input_count})),
          Matrix(table.col_block({input_count, input_count + 1})),
          Matrix(table.rows(), 0),
          gp::Trend(),
          row_count,
          {}};
}

gp::Covariance make_matern_covariance(Index input_count, double lengthscale) {
  gp::Covariance covariance{kernels::parse_kernel("matern32(variance=1)", kernels::make_default_inputs(input_count)),
                            {0.01}};
  covariance.kernel.fill_unset_parameters(lengthscale);
  return covariance;
}

void use_manual_seconds(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kSecond);
}

}  // namespace posterium::benchmarks

int main(int argc, char** argv) {
  using namespace posterium;
  int thread_support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
  benchmark::Initialize(&argc, argv);
  benchmark::AddCustomContext("blas_core", benchmarks::get_blas_core_name());
  benchmark::AddCustomContext("simd", kernels::simd::get_target_name());
  benchmark::AddCustomContext("ranks", std::to_string(benchmarks::get_world_context().comm.size()));
  benchmark::AddCustomContext("threads", std::to_string(get_thread_count()));
  benchmarks::SilentReporter silent_reporter;
  benchmark::RunSpecifiedBenchmarks(benchmarks::get_world_context().comm.is_root() ? nullptr : &silent_reporter);
  MPI_Finalize();
}
