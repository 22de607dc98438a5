#include "posterium/stats/classification.hpp"

#include <cmath>

#include "posterium/core/error.hpp"
#include "posterium/io/validation.hpp"

namespace posterium::stats {

Index find_argmax_class(View scores, Index row) {
  Index best_class = 0;
  for (Index k = 1; k < scores.cols(); ++k) best_class = scores(row, k) > scores(row, best_class) ? k : best_class;
  return best_class;
}

Matrix Classification::to_table() const {
  const Index uncertainty_column = probabilities.cols() + 1;
  Matrix table(probabilities.rows(), uncertainty_column + 2 + 2 * aleatoric.cols());
  copy(probabilities, table.col_block({1, uncertainty_column}));
  for (Index i = 0; i < table.rows(); ++i) {
    table(i, 0) = static_cast<double>(get_label(i));
    table(i, uncertainty_column) = uncertainty[i];
    table(i, uncertainty_column + 1) = is_abstained(i) ? 1 : 0;
    if (aleatoric.cols() == 0) continue;
    table(i, uncertainty_column + 2) = aleatoric(i, 0);
    table(i, uncertainty_column + 3) = std::max(0.0, uncertainty[i] - aleatoric(i, 0));
  }
  return table;
}

double AbstentionOptions::compute_threshold(std::span<const double> validation_uncertainties) const {
  if (max_uncertainty) return *max_uncertainty;
  if (!(fraction >= 0 && fraction < 1))
    throw_input_error("--abstain-fraction must be at least 0 and below 1, not {}", fraction);
  if (fraction == 0 || validation_uncertainties.empty()) return std::numeric_limits<double>::max();
  const std::size_t row_count = validation_uncertainties.size();
  const auto abstained_count = static_cast<std::size_t>(fraction * static_cast<double>(row_count));
  return validation_uncertainties[row_count - 1 - abstained_count];
}

ClassificationScores compute_scores(const parallel::Communicator& comm, const Classification& predictions, View truth) {
  const Index row_count = predictions.probabilities.rows();
  const bool has_truth = comm.any(truth.cols() > 0);
  comm.run_collectively([&] {
    if (std::ssize(predictions.uncertainty) != row_count)
      throw_input_error("predictions.uncertainty has {} entries; expected {}", predictions.uncertainty.size(),
                        row_count);
    if (has_truth) io::check_optional_matrix(io::check_matrix(truth, 1, "truth"), row_count, 1, "truth");
    io::check_class_indices(truth, predictions.probabilities.cols(), "truth");
    io::check_matrix(predictions.probabilities, predictions.probabilities.cols(), "predictions.probabilities");
  });
  if (comm.sum(row_count) == 0) throw_input_error("there are no rows to score");
  constexpr Index bin_count = 15;
  // Indices in `sums`, which one all-reduce combines. Each ECE bin holds Σ (confidence − correctness).
  enum Sum { total, correct, nll, abstained, correct_and_accepted, uncertainty, first_bin };
  Vector sums(first_bin + bin_count);
  for (Index i = 0; i < row_count; ++i) {
    sums[total] += 1;
    sums[abstained] += predictions.is_abstained(i) ? 1 : 0;
    sums[uncertainty] += predictions.uncertainty[i];
    if (truth.cols() == 0) continue;
    const auto true_class = static_cast<Index>(truth(i, 0));
    const double correctness = predictions.get_label(i) == true_class ? 1 : 0;
    const double confidence = predictions.probabilities(i, predictions.get_label(i));
    sums[correct] += correctness;
    sums[correct_and_accepted] += predictions.is_abstained(i) ? 0 : correctness;
    sums[nll] -= std::log(std::max(predictions.probabilities(i, true_class), 1e-300));
    sums[first_bin + std::min(bin_count - 1, static_cast<Index>(confidence * bin_count))] += confidence - correctness;
  }
  comm.sum_in_place(sums);
  const double calibration_error = std::accumulate(sums.begin() + first_bin, sums.end(), 0.0,
                                                   [](double sum, double x) { return sum + std::abs(x); });
  const double n = sums[total];
  return {sums[correct] / n,
          sums[nll] / n,
          calibration_error / n,
          sums[abstained] / n,
          sums[correct_and_accepted] / (n - sums[abstained]),
          sums[uncertainty] / n};
}

void apply_softmax(double inverse_temperature, MutableView scores) {
  for (Index i = 0; i < scores.rows(); ++i) {
    double max_score = scores(i, 0);
    for (Index k = 1; k < scores.cols(); ++k) max_score = std::max(max_score, scores(i, k));
    double sum = 0;
    for (Index k = 0; k < scores.cols(); ++k)
      sum += scores(i, k) = std::exp(inverse_temperature * (scores(i, k) - max_score));
    for (Index k = 0; k < scores.cols(); ++k) scores(i, k) /= sum;
  }
}

// The cross-entropy is convex in the inverse temperature, so bisection on its derivative finds the minimum. As in Platt
// scaling, the labels are smoothed by 1/(n + 2), which keeps the minimum finite for a sample without errors.
double fit_inverse_temperature(View scores, std::span<const double> truth) {
  const double smoothing = 1 / static_cast<double>(scores.rows() + 2);
  double log_lower = std::log(1e-2);
  double log_upper = std::log(1e4);
  while (log_upper - log_lower > 1e-10) {
    const double log_middle = (log_lower + log_upper) / 2;
    Matrix probabilities(scores);
    apply_softmax(std::exp(log_middle), probabilities);
    double derivative = 0;
    for (Index k = 0; k < probabilities.cols(); ++k) {
      for (Index i = 0; i < probabilities.rows(); ++i) {
        const double smoothed_target = (truth[i] == static_cast<double>(k) ? 1 - smoothing : 0) +
                                       smoothing / static_cast<double>(probabilities.cols());
        derivative += (probabilities(i, k) - smoothed_target) * scores(i, k);
      }
    }
    (derivative > 0 ? log_upper : log_lower) = log_middle;
  }
  return std::exp(log_lower);
}

}  // namespace posterium::stats
