#include <hwy/targets.h>

#include "library/operators.hpp"
#include "posterium/gp/solvers/cg/kernel_operator.hpp"
#include "posterium/kernels/expression.hpp"
#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/lanczos.hpp"
#include "posterium/linalg/small.hpp"
#include "posterium/spatial/index_conversion.hpp"
#include "posterium/spatial/point_cloud.hpp"

namespace posterium::tests {
namespace {

using linalg::multiply_matrices;
using linalg::transpose;

const gp::Covariance& get_covariance() {
  static const gp::Covariance value{
      kernels::parse_kernel("matern32(lengthscale=0.3, variance=2)", kernels::make_default_inputs(2)), {0.1}};
  return value;
}

Matrix compute_dense_covariance(View x) {
  Matrix a = kernels::compute_kernel_matrix(get_covariance().kernel, x, x);
  add_scaled(get_covariance().get_nugget(), make_identity(x.rows()), a);
  return a;
}

TEST(SmallMatrices, MatchBlasOnEveryInstructionSet) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Index n : {1, 16, 37, 170, 270}) {
      const Matrix a = compute_dense_covariance(sample_uniform(n, 2, n));
      Matrix padded(round_up(n, linalg::small::row_multiple), n);
      copy(a, padded);
      EXPECT_TRUE(linalg::small::factorize_columns(padded.row_block({0, n})));
      Matrix x = sample_normal(n, 1, 0);
      linalg::small::solve_lower(padded, x.flat());
      linalg::small::solve_lower_transposed(padded, x.flat());
      EXPECT_TRUE(is_close(multiply_matrices(a, x), sample_normal(n, 1, 0), 1e-11));

      Matrix c(16, n);
      linalg::small::add_product(sample_normal(16, n, 1), transpose(sample_normal(n, n, 2)), c);
      EXPECT_TRUE(is_close(c, multiply_matrices(sample_normal(16, n, 1), transpose(sample_normal(n, n, 2))), 1e-13));

      const Matrix v = sample_normal(2 * n + 1, n, 3);
      std::vector<const double*> column_pointers;
      for (const Index j : list_indices({0, n})) column_pointers.push_back(v.col(j).data());
      Matrix gram(n, n);
      linalg::small::subtract_gram(column_pointers.data(), v.rows(), gram);
      symmetrize_from_lower(gram);
      scale(gram, -1);
      EXPECT_TRUE(is_close(gram, multiply_matrices(transpose(v), v), 1e-13));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(KernelOperator, MatchesTheDenseMatrixAtAnyCacheSize) {
  for (const Index n : {2, 500}) {
    const Matrix x = sample_uniform(n, 2, 0);
    for (const double cache_bytes : {0.0, 3e5, 1e9}) {
      gp::KernelOperator a(get_comm(), backend::get_cpu_backend(), get_covariance(), get_local_rows(x),
                           get_local_rows(Matrix(n, 1)), Precision::float64, cache_bytes);
      expect_matches_dense(a, compute_dense_covariance(x), get_comm().share(n));
    }
  }
}

TEST(ConjugateGradients, SolvesEachColumnAndEstimatesTheLogDeterminant) {
  constexpr Index n = 120;
  const Matrix dense = compute_dense_covariance(sample_uniform(n, 2, 0));
  DenseOperator a(dense);
  DenseOperator identity_preconditioner(make_identity(n));
  const Matrix b = concatenate_columns(Matrix(n, 1), sample_normal(n, 60, 1));
  const linalg::CgResult result = linalg::solve_conjugate_gradients(
      get_comm(), a, identity_preconditioner, get_local_rows(b),
      std::vector<linalg::StoppingCriterion>(61, {.max_relative_squared_norm = 1e-20}));
  EXPECT_TRUE(is_close(multiply_matrices(dense, gather_rows(result.solution)), b, 1e-9));

  Matrix factor = dense;
  EXPECT_TRUE(linalg::factorize_cholesky(factor));
  const linalg::Estimate estimate =
      linalg::estimate_log_determinant_ratio(std::span(result.lanczos_coefficients).subspan(1), n);
  EXPECT_NEAR(estimate.value, linalg::compute_cholesky_log_determinant(factor), 4 * estimate.standard_error);
  EXPECT_LT(estimate.standard_error, 4);

  const Matrix root = gather_rows(linalg::transform_probe_covariance(get_comm(), a, identity_preconditioner,
                                                                     get_local_rows(make_identity(n)), 1e-8));
  EXPECT_TRUE(is_close(multiply_matrices(root, transpose(root)), dense, 1e-6));
}

TEST(ConjugateGradients, FailsOnAnIndefiniteMatrix) {
  DenseOperator a(make_matrix(9, 9, [](Index i, Index j) { return i != j ? 0 : i < 4 ? 1 : -2; }));
  DenseOperator identity_preconditioner(make_identity(9));
  EXPECT_THAT(capture_error([&] {
                linalg::solve_conjugate_gradients(get_comm(), a, identity_preconditioner,
                                                  get_local_rows(sample_normal(9, 1, 0)),
                                                  {{.max_relative_squared_norm = 1e-9}});
              }),
              testing::HasSubstr("did not converge"));
}

void expect_nearest_earlier_points(Index point_count, Index input_count) {
  constexpr Index neighbor_count = 9;
  const Matrix x = sample_normal(point_count, input_count, 0);
  const spatial::PointCloud cloud(get_comm(), get_local_rows(x), list_indices(get_comm().share(point_count)));
  const linalg::SparsityPattern pattern =
      cloud.find_neighbors(cloud.get_points(), cloud.get_ordering(), neighbor_count).pattern;
  const Matrix ordering = make_transposed(spatial::to_double_column(cloud.get_ordering()));
  const linalg::GhostedColumns neighbor_ordering = pattern.halo.fetch_ghosts(ordering);
  for (Index q = 0; q < cloud.get_local_count(); ++q) {
    const Index i = cloud.get_ordering()[q];
    std::vector<Index> expected = list_indices({0, i});
    Vector distances(i);
    for (Index c = 0; c < input_count; ++c) {
      for (Index j = 0; j < i; ++j) distances[j] += (x(i, c) - x(j, c)) * (x(i, c) - x(j, c));
    }
    std::ranges::partial_sort(expected, expected.begin() + std::min(i, neighbor_count), {},
                              [&](Index j) { return distances[j]; });
    expected.resize(std::min(i, neighbor_count));
    std::vector<Index> actual;
    for (const Index local_index : pattern.row(q))
      actual.push_back(static_cast<Index>(neighbor_ordering[local_index][0]));
    EXPECT_THAT(actual, testing::UnorderedElementsAreArray(expected));
  }
  EXPECT_TRUE(is_close(cloud.restore_rows(cloud.distribute_rows(get_local_rows(x))), get_local_rows(x), 0));
}

TEST(PointCloud, FindsTheNearestEarlierPoints) {
  expect_nearest_earlier_points(700, 3);
  expect_nearest_earlier_points(3000, 21);
}

}  // namespace
}  // namespace posterium::tests
