#include "posterium/backend/cpu/neighborhood.hpp"

#include "posterium/linalg/small.hpp"

namespace posterium::backend {
namespace {

namespace small = linalg::small;

/// Avoids multiples of 64, which would map all columns to a few cache sets.
Index choose_stride(Index member_count) {
  const Index stride = round_up(member_count, small::row_multiple);
  return stride % 64 == 0 ? stride + small::row_multiple : stride;
}

}  // namespace

Neighborhood::Neighborhood(const kernels::Kernel& kernel, double nugget, const linalg::GhostedColumns& records,
                           const linalg::GhostedColumns& features, Index max_neighbor_count)
    : records_(&records),
      features_(&features),
      evaluator_(kernel),
      nugget_(nugget),
      workspace_(choose_stride(max_neighbor_count + 1), max_neighbor_count + 1),
      contrast_(max_neighbor_count + 1) {}

void Neighborhood::gather_members(std::span<const std::int32_t> neighbors, View points, bool needs_derivatives) {
  neighbors_ = neighbors;
  const Index neighbor_count = std::ssize(neighbors);
  const Index member_count = neighbor_count + points.cols();
  if (members_.rows() < member_count) members_ = Matrix(member_count, points.rows());
  for (Index i = 0; i < member_count; ++i) {
    const std::span<const double> record =
        i < neighbor_count ? (*records_)[neighbors[i]] : points.col(i - neighbor_count);
    for (Index j = 0; j < members_.cols(); ++j) members_(i, j) = record[j];
  }
  const View coordinates = members_.block({0, member_count}, {0, members_.cols() - 1});
  kernel_matrix_ = needs_derivatives ? evaluator_.compute_values_and_derivatives(coordinates, coordinates)
                                     : evaluator_.compute_values(coordinates, coordinates);
}

void Neighborhood::write_covariance(View point_features, std::vector<const double*>& features, MutableView r) const {
  for (Index j = 0; j < r.cols(); ++j) {
    // Only the lower triangle is used, but the factorization loads whole SIMD vectors, which start above the diagonal.
    const Index first_row = j / small::row_multiple * small::row_multiple;
    std::copy_n(&kernel_matrix_(first_row, j), r.rows() - first_row, &r(first_row, j));
    r(j, j) += nugget_ + members_(j, members_.cols() - 1);
  }
  if (point_features.empty()) return;
  features.clear();
  for (const Index neighbor : neighbors_) features.push_back((*features_)[neighbor].data());
  for (Index q = 0; q < point_features.cols(); ++q) features.push_back(point_features.col(q).data());
  small::subtract_gram(features.data(), point_features.rows(), r);
}

MutableView Neighborhood::prepare_workspace(Index member_count) {
  neighbor_count_ = member_count - 1;
  stride_ = choose_stride(member_count);
  fill({workspace_.data() + member_count, stride_ - member_count, member_count, stride_}, 0);
  return {workspace_.data(), member_count, member_count, stride_};
}

bool Neighborhood::regress_point(View point_features) {
  const MutableView r = prepare_workspace(kernel_matrix_.rows());
  write_covariance(point_features, member_features_, r);
  return solve_regression(r);
}

void Neighborhood::compute_group_covariance(View point_features) {
  const Range member_range{0, kernel_matrix_.rows()};
  if (group_covariance_.rows() < member_range.end) group_covariance_ = Matrix(member_range.end, member_range.end);
  write_covariance(point_features, group_features_, group_covariance_.block(member_range, member_range));
}

bool Neighborhood::regress_group_point(std::span<const Index> member_indices) {
  const MutableView r = prepare_workspace(std::ssize(member_indices));
  for (Index j = 0; j < r.cols(); ++j) {
    const std::span<const double> column = group_covariance_.col(member_indices[j]);
    std::fill(&r(j / small::row_multiple * small::row_multiple, j), &r(j, j), 0.0);
    for (Index i = j; i < r.rows(); ++i) r(i, j) = column[member_indices[i]];
  }
  member_features_.resize(group_features_.empty() ? 0 : member_indices.size());
  for (std::size_t j = 0; j < member_features_.size(); ++j) member_features_[j] = group_features_[member_indices[j]];
  return solve_regression(r);
}

bool Neighborhood::solve_regression(MutableView r) {
  if (!small::factorize_columns(r.col_block({0, neighbor_count_}))) return false;

  variance_ = r(neighbor_count_, neighbor_count_);
  for (Index j = 0; j < neighbor_count_; ++j) {
    contrast_[j] = -r(neighbor_count_, j);
    variance_ -= contrast_[j] * contrast_[j];
  }
  small::solve_lower_transposed(get_factor(), std::span(contrast_).first(neighbor_count_));
  contrast_[neighbor_count_] = 1;
  return true;
}

}  // namespace posterium::backend
