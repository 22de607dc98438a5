#include "posterium/gp/trend.hpp"

#include "posterium/core/threads.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/parallel/moments.hpp"

namespace posterium::gp {

Trend Trend::fit(const parallel::Communicator& comm, Mean kind, View points, View targets) {
  Trend trend;
  trend.kind = kind;
  if (kind == Mean::linear) {
    for (const parallel::Moments& moments : parallel::compute_column_moments(comm, points)) {
      trend.input_means.push_back(moments.mean);
      trend.input_inverse_stds.push_back(moments.standard_deviation > 0 ? 1 / moments.standard_deviation : 0);
    }
  }
  trend.coefficients = Matrix(trend.get_basis_size(), targets.cols());
  const Range basis_range{0, trend.get_basis_size()};
  // The second pass is iterative refinement: it removes the rounding error of a large offset.
  for (int pass = 0; pass < 2 && !basis_range.empty(); ++pass) {
    // The normal equations [HᵀH | Hᵀr], for the residuals r.
    auto thread_sums = make_per_thread(Matrix(basis_range.end, basis_range.end + targets.cols()));
    parallel_for_chunks(points.rows(), 4096, [&](Range chunk, int thread) {
      const Matrix basis = trend.compute_basis(points.row_block(chunk));
      linalg::gemm(
          1, linalg::transpose(basis),
          concatenate_columns(basis, trend.compute_residuals(points.row_block(chunk), targets.row_block(chunk))), 1,
          thread_sums[thread]);
    });
    Matrix normal_equations = sum_matrices(std::move(thread_sums));
    comm.sum_in_place(normal_equations.flat());
    add_scaled(1,
               linalg::solve_semidefinite(normal_equations.col_block(basis_range),
                                          normal_equations.col_block({basis_range.end, normal_equations.cols()})),
               trend.coefficients);
  }
  return trend;
}

Matrix Trend::compute_basis(View points) const {
  Matrix basis(points.rows(), get_basis_size());
  fill(basis, 1);
  for (Index j = 0; j < std::ssize(input_means); ++j) {
    for (Index i = 0; i < points.rows(); ++i) basis(i, j + 1) = (points(i, j) - input_means[j]) * input_inverse_stds[j];
  }
  return basis;
}

Matrix Trend::evaluate(View points) const { return linalg::multiply_matrices(compute_basis(points), coefficients); }

Matrix Trend::compute_residuals(View points, View targets) const {
  Matrix residuals(targets);
  add_scaled(-1, evaluate(points), residuals);
  return residuals;
}

}  // namespace posterium::gp
