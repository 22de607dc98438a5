#pragma once

#include <cstdint>

#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/halo.hpp"

namespace posterium::backend {

/// The regression of one point on its neighbors under R = A − VᵀV, the residual covariance given the inducing points.
/// The members are the neighbors, followed by the point. Each thread needs its own instance.
class Neighborhood {
 public:
  /// Column i of `records` holds training point i's coordinates and known noise, and column i of `features` its column
  /// of V. Both must outlive this object.
  Neighborhood(const kernels::Kernel& kernel, double nugget, const linalg::GhostedColumns& records,
               const linalg::GhostedColumns& features, Index max_neighbor_count);

  /// Evaluates the kernel among the members. `neighbors` indexes `records`, and must outlive the regression. `points`
  /// has a column in the layout of `records` for each point to regress: one, unless they form a group.
  void gather_members(std::span<const std::int32_t> neighbors, View points, bool needs_derivatives = false);
  /// Factorizes R, or A if `point_features` is empty. Returns false unless the block of the neighbors is positive
  /// definite.
  [[nodiscard]] bool regress_point(View point_features);

  /// Computes R once for a group of nearby points, which were gathered with the union of their neighbors.
  /// `point_features` has a column for each point.
  void compute_group_covariance(View point_features);
  /// After `compute_group_covariance`, regresses one point on its own neighbors. `member_indices` holds their indices
  /// among the group's members in ascending order, and then the point's.
  [[nodiscard]] bool regress_group_point(std::span<const Index> member_indices);

  /// The conditional variance of the point's observation, given the neighbors'. Rounding can make it negative.
  double get_variance() const { return variance_; }
  /// The negated regression coefficients, and then 1. Its dot product with the members is the prediction error.
  std::span<const double> get_contrast() const { return std::span(contrast_).first(neighbor_count_ + 1); }
  /// The Cholesky factor of the neighbors' block.
  View get_factor() const { return {workspace_.data(), neighbor_count_, neighbor_count_, stride_}; }
  /// A pointer to each member's column of V, if there are inducing points.
  const double* const* get_features() const { return member_features_.data(); }
  kernels::TileEvaluator& get_evaluator() { return evaluator_; }

 private:
  void write_covariance(View point_features, std::vector<const double*>& features, MutableView r) const;
  MutableView prepare_workspace(Index member_count);
  bool solve_regression(MutableView r);

  const linalg::GhostedColumns* records_;
  const linalg::GhostedColumns* features_;
  kernels::TileEvaluator evaluator_;
  double nugget_;

  std::span<const std::int32_t> neighbors_;
  Matrix members_;
  View kernel_matrix_;
  Matrix group_covariance_;
  std::vector<const double*> group_features_;

  Index neighbor_count_ = 0;
  Index stride_ = 0;
  std::vector<const double*> member_features_;
  Matrix workspace_;
  Vector contrast_;
  double variance_ = 0;
};

}  // namespace posterium::backend
