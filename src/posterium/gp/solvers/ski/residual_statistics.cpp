#include "posterium/gp/solvers/ski/residual_statistics.hpp"

#include <cmath>

#include "posterium/linalg/dense.hpp"

namespace posterium::gp {

SolveSummary ResidualStatistics::complete_summary(SolveSummary summary, double noise) const {
  if (gram.size() == 0) return summary;
  add_scaled(1 / noise, gram, summary.gram);
  summary.log_determinant += degrees_of_freedom * std::log(noise) + log_jacobian;
  return summary;
}

void ResidualStatistics::add_derivatives(const Covariance& covariance, View weights, double noise,
                                         Derivatives& derivatives) const {
  if (gram.size() == 0) return;
  const double whitened_square_sum =
      std::max(0.0, linalg::dot(Matrix(weights).flat(), linalg::multiply_matrices(gram, weights).flat()) / noise);
  const Vector log_noise_derivatives{covariance.noise.is_fixed ? 0 : covariance.noise.value / noise, 1};
  const Range noise_and_scale{covariance.get_noise_index(), covariance.get_noise_index() + 2};
  derivatives.gradient.back() +=
      0.5 * log_noise_derivatives[0] * (whitened_square_sum - degrees_of_freedom * static_cast<double>(weights.cols()));
  linalg::gemm(0.5 * whitened_square_sum, as_column(log_noise_derivatives),
               linalg::transpose(as_column(log_noise_derivatives)), 1,
               derivatives.information.block(noise_and_scale, noise_and_scale));
}

}  // namespace posterium::gp
