#include "library/support.hpp"

#include <hwy/targets.h>

#include <cmath>

#include "posterium/io/hdf5.hpp"
#include "posterium/kernels/simd.hpp"
#include "support/files.hpp"

namespace posterium::tests {
namespace {

std::string& get_temp_directory() {
  static std::string path;
  return path;
}

}  // namespace

parallel::Context& get_world_context() {
  static parallel::Context context{parallel::Communicator(MPI_COMM_WORLD)};
  context.max_replicated_order = 0;
  return context;
}

std::string get_temp_path(const std::string& name) { return get_temp_directory() + '/' + name; }

std::string write_temp_file(const std::string& name, std::string_view bytes) {
  get_comm().barrier();
  get_comm().run_on_root([&] { write_file(get_temp_path(name), bytes); });
  return get_temp_path(name);
}

Matrix make_matrix(Index row_count, Index column_count, const std::function<double(Index, Index)>& compute_entry) {
  Matrix values(row_count, column_count);
  for (Index j = 0; j < column_count; ++j) {
    for (Index i = 0; i < row_count; ++i) values(i, j) = compute_entry(i, j);
  }
  return values;
}

Matrix sample_uniform(Index row_count, Index column_count, std::uint64_t seed) {
  return make_matrix(row_count, column_count, [&](Index i, Index j) {
    return Random(seed, RandomStream::synthetic_inputs).sample_uniform(i, j);
  });
}

Matrix sample_normal(Index row_count, Index column_count, std::uint64_t seed) {
  return Random(seed, RandomStream::synthetic_function).sample_normal_block({0, row_count}, {0, column_count});
}

Matrix map_rows(View x, const std::function<double(const Vector&)>& function) {
  const Matrix x_transposed = make_transposed(x);
  return make_matrix(
      x.rows(), 1, [&](Index i, Index) { return function({x_transposed.col(i).begin(), x_transposed.col(i).end()}); });
}

Matrix sample_sinusoid(View x, double noise_std, std::uint64_t seed) {
  Matrix y = map_rows(x, [](const Vector& point) { return std::sin(6 * point.front()) + std::cos(4 * point.back()); });
  add_scaled(noise_std, sample_normal(x.rows(), 1, seed), y);
  return y;
}

Matrix get_local_rows(View global_rows) { return Matrix(global_rows.row_block(get_comm().share(global_rows.rows()))); }

Matrix gather_rows(View local_rows) { return get_comm().all_gather_rows(local_rows); }

double compute_max_difference(View a, View b) {
  if (a.rows() != b.rows() || a.cols() != b.cols() || a.empty() || !is_all_finite(a) || !is_all_finite(b)) return NAN;
  const Matrix differences =
      make_matrix(a.rows(), a.cols(), [&](Index i, Index j) { return std::abs(a(i, j) - b(i, j)); });
  return std::ranges::max(differences.flat());
}

double compute_rms_difference(View a, View b) {
  if (a.rows() != b.rows() || a.cols() != b.cols() || a.empty()) return NAN;
  const Matrix squares =
      make_matrix(a.rows(), a.cols(), [&](Index i, Index j) { return std::pow(a(i, j) - b(i, j), 2); });
  return std::sqrt(std::reduce(squares.flat().begin(), squares.flat().end()) / static_cast<double>(squares.size()));
}

testing::AssertionResult is_close(View actual, View expected, double tolerance) {
  const double max_difference = compute_max_difference(actual, expected);
  const double max_magnitude = compute_max_difference(expected, Matrix(expected.rows(), expected.cols()));
  if (std::isfinite(max_difference) && max_difference <= tolerance * max_magnitude) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the max difference is " << max_difference
                                     << " and the max expected magnitude is " << max_magnitude << "; actual is "
                                     << actual.rows() << " x " << actual.cols() << ", expected is " << expected.rows()
                                     << " x " << expected.cols();
}

std::string capture_error(const std::function<void()>& operation) {
  try {
    operation();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

gp::Options make_options(const std::string& kernel) {
  gp::Options options;
  options.kernel = kernel;
  return options;
}

gp::Options make_fixed_options(const std::string& kernel, double noise_variance) {
  gp::Options options = make_options(kernel);
  options.noise = fmt::format("{}", noise_variance);
  options.mean = gp::Mean::zero;
  options.optimize = false;
  return options;
}

gp::Model fit_gp(View x, View y, const gp::Options& options) {
  return gp::fit(get_world_context(), {get_local_rows(x), get_local_rows(y)}, options);
}

GatheredPredictions::GatheredPredictions(gp::Model& model, View x, Index target_index) {
  const Matrix table = gather_rows(model.predict(get_local_rows(x)).to_table(0.95));
  const auto copy_column = [&](Index j) { return Matrix(as_column(table.col(5 * target_index + j))); };
  mean = copy_column(0);
  std = copy_column(1);
  latent_std = copy_column(2);
}

}  // namespace posterium::tests

namespace {

/// Disables the `disabled_count` best Highway targets. Returns false if no target would remain.
bool disable_best_simd_targets(std::size_t disabled_count) {
  const auto targets = hwy::SupportedAndGeneratedTargets();
  if (disabled_count >= targets.size()) return false;
  hwy::DisableTargets(targets[disabled_count] - 1);  // A better target has a lower bit.
  fmt::print("SIMD target: {}\n", posterium::kernels::simd::get_target_name());
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace posterium::tests;
  posterium::io::initialize_hdf5();
  int thread_level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_level);
  if (!get_comm().is_root()) GTEST_FLAG_SET(brief, true);
  testing::InitGoogleMock(&argc, argv);
  if (argc == 3 && std::string_view(argv[1]) == "--simd" && !disable_best_simd_targets(std::stoul(argv[2]))) {
    MPI_Finalize();
    return 77;
  }
  if (get_comm().is_root()) get_temp_directory() = make_temp_directory();
  get_comm().broadcast(get_temp_directory());
  const int exit_code = get_comm().max(RUN_ALL_TESTS());
  if (get_comm().is_root()) std::filesystem::remove_all(get_temp_directory());
  MPI_Finalize();
  return exit_code;
}
