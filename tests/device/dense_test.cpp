#include "device/fixture.hpp"
#include "posterium/linalg/block_cholesky.hpp"
#include "posterium/linalg/sweep.hpp"

namespace posterium::tests {
namespace {

using linalg::DistributedMatrix;
using linalg::multiply_matrices;
using linalg::Op;
using linalg::transpose;

constexpr Index block_length = 64;

Matrix make_positive_definite(Index order) {
  const Matrix root = sample_normal(order, order + 5, order);
  Matrix a = multiply_matrices(root, transpose(root));
  add_scaled(1, make_identity(order), a);
  return a;
}

class DeviceDense : public DeviceTest {
 protected:
  DistributedMatrix distribute_matrix(View a) const {
    DistributedMatrix result(grid_, get_dense(), a.rows(), a.cols(), block_length);
    for (const linalg::Tile& tile : result.list_tiles(block_length))
      get_dense().upload(a.block(tile.rows, tile.cols), result[tile]);
    return result;
  }

  Matrix gather_matrix(const DistributedMatrix& a) const {
    Matrix result(a.get_row_axis().extent, a.get_col_axis().extent);
    for (const linalg::Tile& tile : a.list_tiles(block_length))
      get_dense().download(a[tile], result.block(tile.rows, tile.cols));
    get_comm().sum_in_place(result.flat());
    return result;
  }

  Matrix gather_symmetric(const DistributedMatrix& a) const {
    Matrix result = gather_matrix(a);
    symmetrize_from_lower(result);
    return result;
  }

 private:
  linalg::ProcessGrid grid_{get_comm()};
};

TEST_F(DeviceDense, SweepInvertsAndSolves) {
  for (const Index order : {1, 64, 65, 331}) {
    SCOPED_TRACE(order);
    const Matrix a = make_positive_definite(order);
    const Matrix b = sample_normal(order, 3, 1);
    DistributedMatrix sweep_input = distribute_matrix(a);
    const linalg::SweepResult result = linalg::invert_by_sweep(sweep_input, b).value();
    EXPECT_TRUE(is_close(multiply_matrices(a, result.solution), b, 1e-10));
    EXPECT_TRUE(is_close(result.gram, multiply_matrices(transpose(b), result.solution), 1e-10));
    Matrix inverse = gather_symmetric(sweep_input);
    scale(inverse, -1);
    EXPECT_TRUE(is_close(multiply_matrices(a, inverse), make_identity(order), 1e-10));
    Matrix quadratic_form = linalg::compute_quadratic_form(sweep_input, b);
    scale(quadratic_form, -1);
    EXPECT_TRUE(is_close(quadratic_form, result.gram, 1e-10));
  }
}

TEST_F(DeviceDense, CholeskyFactorizesAndSolves) {
  for (const Index order : {1, 64, 65, 331}) {
    SCOPED_TRACE(order);
    Matrix expected = make_positive_definite(order);
    DistributedMatrix l = distribute_matrix(expected);
    EXPECT_TRUE(linalg::factorize_cholesky(l));
    EXPECT_TRUE(linalg::factorize_cholesky(expected));
    EXPECT_NEAR(linalg::compute_log_determinant(l), linalg::compute_cholesky_log_determinant(expected), 1e-9);

    for (const Op op : {Op::no_transpose, Op::transpose}) {
      Matrix x = linalg::solve_lower(op, l, sample_normal(order, 3, 1));
      linalg::multiply_triangular(linalg::Side::left, {expected, op}, x);
      EXPECT_TRUE(is_close(x, sample_normal(order, 3, 1), 1e-10));
    }
    EXPECT_TRUE(
        is_close(linalg::solve_lower(Op::no_transpose, l, linalg::multiply_lower(l, sample_normal(order, 2, 2))),
                 sample_normal(order, 2, 2), 1e-10));

    Matrix rows = sample_normal(150, order, 3);
    DistributedMatrix whitened = distribute_matrix(rows);
    linalg::whiten_rows(l, whitened);
    linalg::solve_triangular(linalg::Side::right, transpose(expected), rows);
    EXPECT_TRUE(is_close(gather_matrix(whitened), rows, 1e-10));

    DistributedMatrix difference = distribute_matrix(make_identity(150));
    linalg::subtract_gram(whitened, difference);
    const Matrix gram = multiply_matrices(rows, transpose(rows));
    Matrix expected_difference = make_identity(150);
    add_scaled(-1, gram, expected_difference);
    EXPECT_TRUE(is_close(gather_symmetric(difference), expected_difference, 1e-10));
    EXPECT_TRUE(is_close(as_column(linalg::compute_squared_row_norms(whitened)),
                         make_matrix(150, 1, [&](Index i, Index) { return gram(i, i); }), 1e-10));
  }
}

TEST_F(DeviceDense, ReportsAnIndefiniteMatrixOnAllRanks) {
  for (const double pivot : {-1.0, std::nan("")}) {
    Matrix a = make_positive_definite(200);
    a(199, 199) = pivot;
    DistributedMatrix sweep_input = distribute_matrix(a);
    EXPECT_FALSE(linalg::invert_by_sweep(sweep_input, Matrix(200, 1)));
    DistributedMatrix cholesky_input = distribute_matrix(a);
    EXPECT_FALSE(linalg::factorize_cholesky(cholesky_input));
  }
}

TEST_F(DeviceDense, AllocationFailureReportsTheRequestedSize) {
  EXPECT_THAT(capture_error([&] { linalg::BackendMatrix(get_dense(), 1'000'000, 1'000'000); }),
              testing::HasSubstr("cannot allocate 8"));
  EXPECT_TRUE(is_close(get_dense().copy_to_host(linalg::BackendMatrix(get_dense(), make_identity(3)).view()),
                       make_identity(3), 0));
}

}  // namespace
}  // namespace posterium::tests
