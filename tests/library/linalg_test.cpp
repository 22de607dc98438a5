#include "library/support.hpp"
#include "posterium/core/aligned.hpp"
#include "posterium/linalg/block_cholesky.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/linalg/panel_matrix.hpp"
#include "posterium/linalg/sweep.hpp"
#include "posterium/linalg/trust_region.hpp"

namespace posterium::tests {
namespace {

using linalg::multiply_matrices;
using linalg::transpose;

Matrix make_positive_definite(Index n) {
  const Matrix root = sample_normal(n, n + 5, n);
  Matrix a = multiply_matrices(root, transpose(root));
  add_scaled(1, make_identity(n), a);
  return a;
}

linalg::DistributedMatrix distribute_matrix(const linalg::ProcessGrid& grid, View a) {
  linalg::DistributedMatrix result(grid, linalg::get_host_backend(), a.rows(), a.cols(), 64);
  for (const auto& tile : result.list_lower_tiles(64)) copy(a.block(tile.rows, tile.cols), result[tile]);
  return result;
}

TEST(Storage, IsZeroInitializedAndCacheLineAligned) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "Under AddressSanitizer, a Matrix has no padding for alignment.";
#endif
  for (const Index size : {0, 1, 7, 1000, 1'000'001}) {
    const Matrix matrix(size, 1);
    const AlignedVector<float> floats(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(matrix.data()) % cache_line_bytes, 0U);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(floats.data()) % cache_line_bytes, 0U);
    EXPECT_EQ(std::ranges::count(matrix.flat(), 0.0), size);
  }
}

TEST(PanelMatrix, MatchesDenseCholeskyAndTriangularSolves) {
  for (const Index n : {1, 256, 300}) {
    const Matrix z = sample_normal(n, 40, n);
    Matrix l = make_identity(n);
    linalg::syrk(1, z, 1, l);
    EXPECT_TRUE(linalg::factorize_cholesky(l));

    auto panels = linalg::PanelMatrix::make_identity(get_comm(), n);
    panels.add_gram(z.col_block(get_comm().share(z.cols())));
    EXPECT_TRUE(panels.factorize());
    panels = linalg::PanelMatrix::make_from_rows(get_comm(), panels.fetch_rows(get_comm().share(n)));
    EXPECT_TRUE(is_close(panels.fetch_rows({0, n}), l, 1e-12));
    EXPECT_NEAR(panels.compute_log_determinant(), linalg::compute_cholesky_log_determinant(l), 1e-9);

    for (const linalg::Op op : {linalg::Op::no_transpose, linalg::Op::transpose}) {
      const Matrix b = sample_normal(n, 1 + get_comm().rank(), 2);
      Matrix x = b;
      panels.solve(op, x);
      EXPECT_TRUE(is_close(multiply_matrices({l, op}, x), b, 1e-11));
    }
    Matrix x = sample_normal(n, 3, get_comm().rank());
    Matrix sum = x;
    get_comm().sum_in_place(sum.flat());
    panels.solve_sum(x);
    EXPECT_TRUE(is_close(multiply_matrices(l, multiply_matrices(transpose(l), x)), sum, 1e-11));
  }
}

TEST(Sweep, ComputesTheInverseSolutionAndLogDeterminant) {
  const linalg::ProcessGrid grid(get_comm());
  for (const Index n : {1, 63, 64, 65, 331}) {
    const Matrix a = make_positive_definite(n);
    const Matrix b = sample_normal(n, 3, 1);
    linalg::DistributedMatrix distributed = distribute_matrix(grid, a);
    const linalg::SweepResult result = linalg::invert_by_sweep(distributed, b).value_or(linalg::SweepResult{});
    EXPECT_TRUE(is_close(multiply_matrices(a, result.solution), b, 1e-10));
    EXPECT_TRUE(is_close(result.gram, multiply_matrices(transpose(b), result.solution), 1e-10));

    Matrix minus_a = linalg::compute_quadratic_form(distributed, a);
    scale(minus_a, -1);
    EXPECT_TRUE(is_close(minus_a, a, 1e-10));

    Matrix eigenvectors = a;
    double log_determinant = 0;
    for (const double eigenvalue : linalg::compute_eigendecomposition(eigenvectors))
      log_determinant += std::log(eigenvalue);
    EXPECT_NEAR(result.log_determinant, log_determinant, 1e-9);
  }
}

TEST(Sweep, ReportsAnIndefiniteMatrixOnAllRanks) {
  const linalg::ProcessGrid grid(get_comm());
  Matrix a = make_positive_definite(200);
  a(199, 199) = -1;
  linalg::DistributedMatrix distributed = distribute_matrix(grid, a);
  EXPECT_FALSE(linalg::invert_by_sweep(distributed, Matrix(200, 1)));
  linalg::DistributedMatrix cholesky_input = distribute_matrix(grid, a);
  EXPECT_FALSE(linalg::factorize_cholesky(cholesky_input));
}

TEST(BlockCyclic, DetectsScalapackIndexOverflow) {
  EXPECT_TRUE(linalg::fits_scalapack_indices(linalg::get_host_backend(), 90'000, 4));
  EXPECT_FALSE(linalg::fits_scalapack_indices(linalg::get_host_backend(), 93'000, 4));
  EXPECT_FALSE(linalg::fits_scalapack_indices(linalg::get_host_backend(), 66'000, 2));
}

TEST(QuadraticModel, MinimizerRespectsBoxConstraints) {
  // With x₀ at its upper bound of 1, the derivative with respect to x₁ is 1 + 2x₁.
  const linalg::QuadraticModel model{0, {-10, 0}, make_matrix(2, 2, [](Index i, Index j) { return i == j ? 2 : 1; })};
  EXPECT_TRUE(is_close(as_column(model.minimize_in_box({-1, -1}, {1, 1})), as_column(Vector{1, -0.5}), 1e-5));
}

TEST(TrustRegion, ConvergesFromALogSpacePlateau) {
  // f(x) = 50(eˣ − 3)², which is constant to machine precision at the initial point x = −35.
  const linalg::Objective objective = [](const Vector& x) {
    const double v = std::exp(x[0]);
    return linalg::QuadraticModel{50 * (v - 3) * (v - 3), {100 * (v - 3) * v}, Matrix(as_column(Vector{100 * v * v}))};
  };
  const auto result = linalg::minimize_trust_region(get_comm(), objective, {-35}, {{-40}, {40}, 10, 1e-10})
                          .value_or(linalg::TrustRegionResult{{0}});
  EXPECT_TRUE(result.has_converged);
  EXPECT_NEAR(std::exp(result.x[0]), 3, 1e-4);
}

}  // namespace
}  // namespace posterium::tests
