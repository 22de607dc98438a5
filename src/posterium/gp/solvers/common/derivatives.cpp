#include "posterium/gp/solvers/common/derivatives.hpp"

namespace posterium::gp {

DerivativeSums::DerivativeSums(const parallel::Communicator& comm, const Covariance& covariance,
                               backend::KernelEvaluator& evaluator, std::span<const linalg::Tile> tiles,
                               const backend::GradientWeights& weights, View alpha) {
  alpha = alpha.col_block({0, std::min(alpha.cols(), max_information_target_count)});
  backend::GradientSums sums = evaluator.contract_gradient(tiles, weights, alpha);
  // ∂A/∂log σ² = σ²I
  const double noise_derivative = covariance.noise.is_fixed ? 0 : covariance.noise.value;
  gradient = std::move(sums.contractions);
  gradient.push_back(noise_derivative * sums.weight_trace / 2);
  comm.sum_in_place(gradient);
  comm.sum_in_place(sums.products.flat());

  const Index kernel_parameter_count = covariance.kernel.get_parameter_count();
  products = Matrix(alpha.rows(), alpha.cols() * covariance.get_parameter_count());
  for (Index t = 0; t < alpha.cols(); ++t) {
    const Index offset = t * covariance.get_parameter_count();
    copy(sums.products.col_block({t * kernel_parameter_count, (t + 1) * kernel_parameter_count}),
         products.col_block({offset, offset + kernel_parameter_count}));
    add_scaled(noise_derivative, as_column(alpha.col(t)),
               as_mutable_column(products.col(offset + kernel_parameter_count)));
  }
}

Matrix compute_average_information(View products, View residuals, const std::function<Matrix(View)>& compute_gram) {
  const Index information_target_count = std::min(residuals.cols(), max_information_target_count);
  const Index parameter_count = products.cols() / information_target_count;
  Matrix information(parameter_count + 1, parameter_count + 1);
  for (Index t = 0; t < information_target_count; ++t) {
    const Matrix u = concatenate_columns(products.col_block({t * parameter_count, (t + 1) * parameter_count}),
                                         as_column(residuals.col(t)));
    add_scaled(0.5 * static_cast<double>(residuals.cols()) / static_cast<double>(information_target_count),
               compute_gram(u), information);
  }
  return information;
}

}  // namespace posterium::gp
