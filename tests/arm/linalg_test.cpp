#include <numbers>

#include "posterium/core/random.hpp"
#include "posterium/linalg/small.hpp"
#include "posterium/spatial/distances.hpp"
#include "posterium/stats/synthetic.hpp"
#include "support.hpp"

namespace posterium::arm_tests {
namespace {

namespace small = linalg::small;

constexpr double tolerance = 1e-12;

std::vector<double*> get_column_pointers(Matrix& matrix) {
  std::vector<double*> pointers(matrix.cols());
  for (Index j = 0; j < matrix.cols(); ++j) pointers[j] = matrix.col(j).data();
  return pointers;
}

TEST(SmallMatrices, CholeskyAndTriangularSolvesMatchReference) {
  constexpr Index order = 19;
  Matrix l = sample_matrix(order, order, -0.5, 0.5);
  for (Index j = 0; j < order; ++j) {
    std::fill_n(l.col(j).begin(), j, 0);
    l(j, j) += 2;
  }
  Matrix storage(round_up(order, small::row_multiple), order);
  const MutableView a = storage.row_block({0, order});
  for (Index j = 0; j < order; ++j) {
    for (Index i = 0; i < order; ++i) a(i, j) = sum_terms(order, [&](Index k) { return l(i, k) * l(j, k); });
  }
  ASSERT_TRUE(small::factorize_columns(a));
  EXPECT_TRUE(compare_matrix(a, tolerance, [&](Index i, Index j) { return i >= j ? l(i, j) : a(i, j); }));
  a(0, 0) = -1;
  EXPECT_FALSE(small::factorize_columns(a));

  const Vector b = sample_values(order);
  Vector x = b;
  small::solve_lower(l, x);
  EXPECT_TRUE(
      compare_vector(b, tolerance, [&](Index i) { return sum_terms(order, [&](Index k) { return l(i, k) * x[k]; }); }));
  x = b;
  small::solve_lower_transposed(l, x);
  EXPECT_TRUE(
      compare_vector(b, tolerance, [&](Index i) { return sum_terms(order, [&](Index k) { return l(k, i) * x[k]; }); }));
}

TEST(SmallMatrices, VectorOperationsMatchReference) {
  constexpr Index count = 11;
  for (const Index length : {3, 39, 333}) {
    const Matrix original = sample_matrix(length, count);
    Matrix a = original;
    const auto columns = get_column_pointers(a);
    const Vector weights = sample_values(count);
    const Vector x = sample_values(length);

    Vector y = x;
    small::add_linear_combination(weights, columns.data(), y);
    EXPECT_TRUE(compare_vector(
        y, tolerance, [&](Index i) { return x[i] + sum_terms(count, [&](Index j) { return weights[j] * a(i, j); }); }));
    y = x;
    small::axpy(3, columns[1], y);
    EXPECT_TRUE(compare_vector(y, tolerance, [&](Index i) { return x[i] + 3 * a(i, 1); }));

    const auto compute_dot = [&](Index j) { return sum_terms(length, [&](Index i) { return a(i, j) * x[i]; }); };
    Vector dots(count);
    small::compute_dots(columns.data(), x, dots);
    EXPECT_TRUE(compare_vector(dots, tolerance, compute_dot));
    dots.assign(count, 0);
    small::multiply_transposed(a, x, dots);
    EXPECT_TRUE(compare_vector(dots, tolerance, compute_dot));

    Matrix gram(count, count);
    small::subtract_gram(columns.data(), length, gram);
    EXPECT_TRUE(compare_matrix(gram, tolerance, [&](Index i, Index j) {
      return i < j ? gram(i, j) : -sum_terms(length, [&](Index k) { return a(k, i) * a(k, j); });
    }));

    small::add_outer_product(weights, x, columns.data());
    EXPECT_TRUE(compare_matrix(a, tolerance, [&](Index i, Index j) { return original(i, j) + weights[j] * x[i]; }));
  }
}

TEST(SmallMatrices, ProductsMatchReference) {
  constexpr Index row_count = 4 * small::row_multiple;
  constexpr Index order = 13;
  const Matrix a = sample_matrix(row_count, order);
  const Matrix b = sample_matrix(order, order);
  const std::vector<float> single_a(a.flat().begin(), a.flat().end());
  const std::vector<float> single_b(b.flat().begin(), b.flat().end());
  for (const linalg::Op op : {linalg::Op::no_transpose, linalg::Op::transpose}) {
    const auto compute_entry = [&](Index i, Index j) {
      return a(i, j) +
             sum_terms(order, [&](Index k) { return a(i, k) * (op == linalg::Op::no_transpose ? b(k, j) : b(j, k)); });
    };
    Matrix c = a;
    small::add_product(a, {b, op}, c);
    EXPECT_TRUE(compare_matrix(c, tolerance, compute_entry));
    std::vector<float> single_c = single_a;
    small::add_product({single_a.data(), row_count, order}, {single_b.data(), order, order}, op,
                       {single_c.data(), row_count, order});
    EXPECT_TRUE(compare_vector(single_c, 1e-5, [&](Index k) { return compute_entry(k % row_count, k / row_count); }));
  }
}

TEST(Distances, BoxAndRowDistancesMatchReference) {
  for (const Index dimension : {1, 4, 11}) {
    const Vector point = sample_values(dimension, -2, 2);
    Vector box(2 * dimension, 0.5);
    std::fill_n(box.begin(), dimension, -0.5);
    EXPECT_NEAR(spatial::compute_box_distance(point, box.data()),
                sum_terms(dimension, [&](Index j) { return std::pow(std::max(std::abs(point[j]) - 0.5, 0.0), 2); }),
                tolerance);
    const Matrix rows = sample_matrix(3 * spatial::distance_batch_size, dimension);
    Vector distances(rows.rows());
    spatial::compute_row_distances(point, rows, distances.data());
    EXPECT_TRUE(compare_vector(distances, tolerance, [&](Index i) {
      return sum_terms(dimension, [&](Index j) { return std::pow(rows(i, j) - point[j], 2); });
    }));
  }
}

TEST(SyntheticData, EqualsRandomFourierFeatures) {
  constexpr Index feature_count = 128;
  const stats::SyntheticGenerator generator{
      .input_count = 2, .lengthscale = 0.3, .noise_variance = 0, .seed = 4, .function_seed = 5};
  const Random function(generator.function_seed, RandomStream::synthetic_function);
  const Matrix table = generator.generate_rows({7, 37});
  EXPECT_TRUE(compare_matrix(table.col_block({2, 3}), tolerance, [&](Index i, Index) {
    return std::sqrt(2.0 / feature_count) * sum_terms(feature_count, [&](Index k) {
             const double projection =
                 sum_terms(2, [&](Index j) { return table(i, j) * function.sample_normal(j, k); });
             return std::cos(projection / generator.lengthscale + 2 * std::numbers::pi * function.sample_uniform(2, k));
           });
  }));
}

}  // namespace
}  // namespace posterium::arm_tests
