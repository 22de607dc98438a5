#include "posterium/gp/solvers/cg/kernel_operator.hpp"

#include <cmath>

#include "posterium/linalg/cg.hpp"
#include "posterium/parallel/resources.hpp"

namespace posterium::gp {

KernelOperator::KernelOperator(const parallel::Communicator& comm, backend::Backend& backend,
                               const Covariance& covariance, View points, View known_noise, Precision cache_precision,
                               std::optional<double> max_cache_bytes)
    : comm_(comm),
      backend_(backend),
      kernel_(covariance.kernel),
      points_(comm.all_gather_rows(points)),
      noise_(points.rows(), covariance.get_nugget()),
      local_rows_(comm.get_global_range(points.rows())),
      cache_precision_(cache_precision),
      evaluator_(backend.make_kernel_evaluator(kernel_, points_, points_)) {
  add_scaled(1, known_noise, as_mutable_column(noise_));
  assign_tiles();
  const double cache_bytes =
      std::min(max_cache_bytes.value_or(kernel_.network ? INFINITY : get_default_cache_bytes(comm.size())),
               max_cache_fraction * parallel::measure_available_memory(comm));
  multiplier_ = evaluator_->make_tile_multiplier(tiles_, cache_precision, cache_bytes);
}

void KernelOperator::assign_tiles() {
  const Index tile_length = evaluator_->get_product_tile_length();
  const std::vector<Range> rows_by_rank = comm_.all_gather(std::vector{local_rows_});
  const std::vector<Range> local_strips = split_into_chunks(local_rows_, tile_length);
  for (int distance = 0; 2 * distance <= comm_.size(); ++distance) {
    const int partner = (comm_.rank() + distance) % comm_.size();
    const std::vector<Range> partner_strips = split_into_chunks(rows_by_rank[partner], tile_length);
    const Index first_tile = std::ssize(tiles_);
    for (Index i = 0; i < std::ssize(local_strips); ++i) {
      for (Index j = 0; j < (distance == 0 ? i + 1 : std::ssize(partner_strips)); ++j) {
        // Opposite ranks meet twice, and divide their tiles in a checkerboard pattern.
        if (2 * distance < comm_.size() || ((i + j) % 2 == 0) == (comm_.rank() < partner)) {
          tiles_.push_back({local_strips[i], partner_strips[j]});
        }
      }
    }
    stages_.push_back({rows_by_rank[partner], {first_tile, std::ssize(tiles_)}});
  }
}

Matrix KernelOperator::apply(View x) {
  const Index multiple = cache_precision_ == Precision::float64 ? 8 : 16;
  const Index height = x.cols() == 1 && cache_precision_ == Precision::float64 ? 1 : round_up(x.cols(), multiple);
  Matrix local_x(height, x.rows());
  Matrix local_sums(height, x.rows());
  copy_transposed(x, local_x);
  const backend::ProductBlock local{local_rows_, local_x, local_sums};
  multiplier_->multiply_tiles(stages_[0].tile_indices, local, local);

  Matrix partner_x = local_x;
  Matrix partner_sums(height, x.rows());
  for (const auto& [rows, tile_indices] : std::span(stages_).subspan(1)) {
    partner_x = comm_.shift_ring(-1, partner_x, rows.size());
    partner_sums = comm_.shift_ring(-1, partner_sums, rows.size());
    multiplier_->multiply_tiles(tile_indices, local, {rows, partner_x, partner_sums});
  }
  add_scaled(1, comm_.shift_ring(comm_.size() / 2, partner_sums, x.rows()), local_sums);

  Matrix y = make_transposed(local_sums.row_block({0, x.cols()}));
  add_row_scaled(noise_, x, y);
  return y;
}

double KernelOperator::estimate_relative_residual(View x, View b) const {
  std::vector<Index> rows;
  for (Index i = 0; i < x.rows(); i += ceil_div(points_.rows(), 512)) rows.push_back(i);
  const Matrix sampled_points = take_rows(points_.row_block(local_rows_), rows);
  Matrix residual =
      backend_.make_kernel_evaluator(kernel_, sampled_points, points_)->multiply(comm_.all_gather_rows(x));
  add_row_scaled(take_rows(as_column(noise_), rows).flat(), take_rows(x, rows), residual);
  add_scaled(-1, take_rows(b, rows), residual);
  const Vector residual_squares = linalg::compute_column_dots(comm_, residual, residual);
  const Vector rhs_squares = linalg::compute_column_dots(comm_, b, b);
  const double fraction = static_cast<double>(comm_.sum(std::ssize(rows))) / static_cast<double>(points_.rows());
  double max_residual = 0;
  for (Index j = 0; j < b.cols(); ++j) {
    const double relative = rhs_squares[j] > 0 ? std::sqrt(residual_squares[j] / (fraction * rhs_squares[j])) : 0;
    max_residual = std::max(relative, max_residual);
  }
  return max_residual;
}

}  // namespace posterium::gp
