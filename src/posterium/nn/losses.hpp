#pragma once

#include <cmath>

#include "posterium/nn/tape.hpp"

/// A loss function returns the unscaled loss. On a recording tape, it also adds `gradient_scale` times the gradient of
/// the loss to the gradient of its first argument.
namespace posterium::nn {

/// The softmax cross-entropy, summed over the rows. `labels` is one column of class indices.
double compute_cross_entropy(Tensor logits, Tensor labels, float gradient_scale);

/// A heteroscedastic Gaussian likelihood. A row of network outputs holds the mean of each target, and then a raw scale
/// s for each target, which gives the standard deviation min_std + softplus_scale · softplus(s).
struct GaussianLikelihood {
  std::span<const float> min_stds;  ///< One for each target.
  float softplus_scale = 1;

  Index get_target_count() const { return std::ssize(min_stds); }
  float compute_std(const float* outputs, Index target) const;
  double compute_log_density(const float* outputs, Index target, float y) const;
  /// Summed over the targets of one row.
  double compute_log_density(const float* outputs, const float* y) const;
  /// Adds `gradient_scale` times the gradient of one row's negative log density, with respect to `outputs`.
  void add_gradient(const float* outputs, const float* y, float gradient_scale, float* gradient) const;

  /// The negative log likelihood, summed over the rows.
  double compute_loss(Tensor outputs, Tensor y, float gradient_scale) const;
};

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

/// Replaces `log_weights` by their softmax, and returns the log of the mean weight.
double normalize_log_weights(std::span<double> log_weights);

}  // namespace posterium::nn
