#include "posterium/gp/solvers/common/leave_one_out.hpp"

#include "posterium/linalg/dense.hpp"

namespace posterium::gp {

Matrix make_unit_columns(const DistributedPoints& training_points, Range ordering_range) {
  Matrix columns(training_points.cloud.get_local_count(), ordering_range.size());
  for (Index i = 0; i < columns.rows(); ++i) {
    if (const Index index = training_points.cloud.get_ordering()[i]; ordering_range.contains(index))
      columns(i, index - ordering_range.begin) = 1;
  }
  return columns;
}

Matrix gather_last_rows(const DistributedPoints& training_points, View rows, Index count) {
  Matrix last_rows(count, rows.cols());
  for (Index i = 0; i < rows.rows(); ++i) {
    const Index k = training_points.cloud.get_ordering()[i] - (training_points.global_count - count);
    if (k >= 0) copy(rows.row_block({i, i + 1}), last_rows.row_block({k, k + 1}));
  }
  training_points.comm.sum_in_place(last_rows.flat());
  return last_rows;
}

// Row i of U defines an observation of the inducing weights with unit noise. Leaving it out multiplies its residual and
// its variance by 1/(1 − h), where h = zᵀM⁻¹z is its leverage. `results` holds the residuals, then the variance.
LeaveOneOut predict_leave_one_out(const VecchiaFactor& factor, View y, Index count) {
  const DistributedPoints& training_points = *factor.conditioning_sets.points;
  Matrix results =
      concatenate_columns(make_transposed(factor.u.multiply(factor.regress_on_features(make_transposed(y)).residuals)),
                          Matrix(y.rows(), 1));
  const std::vector<Index> last_points = training_points.list_local_points(training_points.get_last_range(count));
  Matrix z(factor.basis.size(), std::ssize(last_points));
  for (Index k = 0; k < z.cols() && z.rows() > 0; ++k)
    copy(factor.u.multiply(factor.features, {last_points[k], last_points[k] + 1}), z.col_block({k, k + 1}));
  factor.precision_factor.solve(linalg::Op::no_transpose, z);
  for (Index k = 0; const Index i : last_points) {
    const double u_diagonal = factor.u.row(i).back();
    results(i, y.cols()) = 1 / u_diagonal;
    scale(results.row_block({i, i + 1}), 1 / (u_diagonal * (1 - linalg::dot(z.col(k), z.col(k)))));
    ++k;
  }
  results = gather_last_rows(training_points, results, count);
  return {gather_last_rows(training_points, y, count),
          Matrix(results.col_block({0, y.cols()})),
          {results.col(y.cols()).begin(), results.col(y.cols()).end()}};
}

}  // namespace posterium::gp
