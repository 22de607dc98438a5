#include "posterium/nn/losses.hpp"

#include "posterium/formulas/normal.hpp"

namespace posterium::nn {
namespace {

/// Keeps denormal numbers, which are slow, out of the backward pass.
constexpr float min_exponent = -30;

}  // namespace

double compute_cross_entropy(Tensor logits, Tensor labels, float gradient_scale) {
  double loss = 0;
  for (Index i = 0; i < logits->rows; ++i) {
    const std::span<const float> row(logits->row(i), logits->cols);
    const auto label = static_cast<Index>(labels->data[i]);
    const float max_logit = std::ranges::max(row);
    float sum = 0;
    for (const float logit : row) sum += std::exp(logit - max_logit);
    loss += std::log(sum) + max_logit - row[label];
    if (logits->gradient == nullptr) continue;
    float* gradient = logits->get_gradient_accumulator() + i * logits->cols;
    for (Index k = 0; k < logits->cols; ++k) {
      const float probability = std::exp(std::max(row[k] - max_logit, min_exponent)) / sum;
      gradient[k] += gradient_scale * (probability - (k == label ? 1.0F : 0.0F));
    }
  }
  return loss;
}

float GaussianLikelihood::compute_std(const float* outputs, Index target) const {
  const float raw_scale = outputs[get_target_count() + target];
  return min_stds[target] + softplus_scale * (raw_scale > 20 ? raw_scale : std::log1p(std::exp(raw_scale)));
}

double GaussianLikelihood::compute_log_density(const float* outputs, Index target, float y) const {
  const float sigma = compute_std(outputs, target);
  const double z = (y - outputs[target]) / sigma;
  return -0.5 * (z * z + formulas::log_two_pi) - std::log(sigma);
}

double GaussianLikelihood::compute_log_density(const float* outputs, const float* y) const {
  double sum = 0;
  for (Index target = 0; target < get_target_count(); ++target) sum += compute_log_density(outputs, target, y[target]);
  return sum;
}

void GaussianLikelihood::add_gradient(const float* outputs, const float* y, float gradient_scale,
                                      float* gradient) const {
  for (Index target = 0; target < get_target_count(); ++target) {
    const Index scale_index = get_target_count() + target;
    const float sigma = compute_std(outputs, target);
    const float z = (outputs[target] - y[target]) / sigma;
    gradient[target] += gradient_scale * z / sigma;
    gradient[scale_index] +=
        gradient_scale * (1 - z * z) / sigma * softplus_scale * sigmoid(std::max(outputs[scale_index], min_exponent));
  }
}

double GaussianLikelihood::compute_loss(Tensor outputs, Tensor y, float gradient_scale) const {
  double loss = 0;
  for (Index i = 0; i < outputs->rows; ++i) {
    loss -= compute_log_density(outputs->row(i), y->row(i));
    if (outputs->gradient != nullptr)
      add_gradient(outputs->row(i), y->row(i), gradient_scale, outputs->get_gradient_accumulator() + i * outputs->cols);
  }
  return loss;
}

double normalize_log_weights(std::span<double> log_weights) {
  const double max_log_weight = std::ranges::max(log_weights);
  double sum = 0;
  for (double& value : log_weights) {
    value = std::exp(value - max_log_weight);
    sum += value;
  }
  for (double& value : log_weights) value /= sum;
  return max_log_weight + std::log(sum / static_cast<double>(log_weights.size()));
}

}  // namespace posterium::nn
