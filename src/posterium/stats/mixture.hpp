#pragma once

#include "posterium/stats/normalization.hpp"
#include "posterium/stats/predictive.hpp"

namespace posterium::stats {

/// Accumulates the moments of an equally weighted Gaussian mixture for each row and target, by Welford's algorithm. The
/// latent variance is the variance of the component means, and the noise variance is the mean component variance.
class MixtureMoments {
 public:
  MixtureMoments(Index row_count, Index target_count)
      : sums_{Transform::none, Matrix(row_count, target_count), Matrix(row_count, target_count),
              Matrix(row_count, target_count)} {}

  /// For each (`row`, `target`), `component_index` must run 0, 1, 2, …. Threads may update different rows concurrently.
  void add_component(Index component_index, Index row, Index target, double mean, double standard_deviation) {
    double& running_mean = sums_.location(row, target);
    const double delta = mean - running_mean;
    running_mean += delta / static_cast<double>(component_index + 1);
    sums_.latent_variance(row, target) += delta * (mean - running_mean);
    sums_.noise_variance(row, target) += standard_deviation * standard_deviation;
  }

  /// Returns the moments of the `component_count` components, with `target_normalization` undone.
  Predictions to_predictions(Index component_count, const Normalization& target_normalization) && {
    for (Index target = 0; target < sums_.location.cols(); ++target) {
      for (double& mean : sums_.location.col(target)) mean = target_normalization.denormalize_value(target, mean);
      const double factor = 1 / target_normalization.gain[target] / target_normalization.gain[target] /
                            static_cast<double>(component_count);
      scale(sums_.latent_variance.col_block({target, target + 1}), factor);
      scale(sums_.noise_variance.col_block({target, target + 1}), factor);
    }
    return std::move(sums_);
  }

 private:
  Predictions sums_;
};

}  // namespace posterium::stats
