#pragma once

#include "posterium/gp/solvers/solver.hpp"

namespace posterium::gp {

/// The information matrix is computed from at most this many targets, and scaled up to all targets.
inline constexpr Index max_information_target_count = 4;

/// The result of one pass over the lower triangle of ∂A/∂log θ for every parameter θ, including the noise.
struct DerivativeSums {
  /// `evaluator` has all points on both sides, and `alpha` a row for each and a column for each target. Each rank of
  /// `comm` passes its own `tiles`. Collective.
  DerivativeSums(const parallel::Communicator& comm, const Covariance& covariance, backend::KernelEvaluator& evaluator,
                 std::span<const linalg::Tile> tiles, const backend::GradientWeights& weights, View alpha);

  Vector gradient;  ///< ½⟨W, ∂A⟩
  /// ∂Aα for the first `max_information_target_count` targets, with the parameter index running fastest.
  Matrix products;
};

/// The average information matrix (Gilmour, Thompson and Cullis, 1995): the mean of the observed and the expected
/// information, ½uᵢᵀA⁻¹uⱼ with uᵢ = ∂ᵢAα, which needs only solves. `products` holds the uᵢ, laid out as in
/// `DerivativeSums`. For the overall scale u = Aα, which is `residuals`. `compute_gram` returns UᵀA⁻¹U or an
/// approximation of it.
Matrix compute_average_information(View products, View residuals, const std::function<Matrix(View)>& compute_gram);

}  // namespace posterium::gp
