#pragma once

#include <optional>

#include "posterium/parallel/communicator.hpp"

namespace posterium::stats {

/// The column index of the largest entry in row `row` of `scores`. Ties go to the lowest index.
Index find_argmax_class(View scores, Index row);

/// A classifier's predictions for this rank's rows.
struct Classification {
  Matrix probabilities;  ///< One row for each data row, and one column for each class.
  Vector uncertainty;    ///< The total uncertainty of each row. Its measure depends on the model family.
  /// The aleatoric part of `uncertainty`, as one column. It has no columns if the model does not separate that part.
  Matrix aleatoric;
  double threshold = 0;  ///< The classifier abstains on rows whose uncertainty exceeds it.

  /// The index of the most probable class of row `row`.
  Index get_label(Index row) const { return find_argmax_class(probabilities, row); }
  /// Whether the classifier abstains on row `row`.
  bool is_abstained(Index row) const { return uncertainty[row] > threshold; }
  /// The columns are the label, the probabilities, the uncertainty, the abstention flag (0 or 1) and, if `aleatoric`
  /// has a column, the aleatoric and epistemic uncertainties.
  Matrix to_table() const;
};

/// The rule for abstaining on a row.
struct AbstentionOptions {
  /// The fraction of the validation rows to abstain on, in [0, 1). Default: 0.025.
  double fraction = 0.025;
  /// An explicit threshold, which overrides `fraction`. Default: none.
  std::optional<double> max_uncertainty{};

  /// `validation_uncertainties` are those of held-out rows, in ascending order. If it is empty or `fraction` is zero,
  /// and there is no `max_uncertainty`, the threshold is the largest double.
  double compute_threshold(std::span<const double> validation_uncertainties) const;
};

/// Averages over rows.
struct ClassificationScores {
  double accuracy = 0;  ///< Over all rows, including abstentions.
  double nll = 0;       ///< The negative log likelihood, in nats.
  double ece = 0;       ///< The expected calibration error, over 15 equal-width bins of the largest probability.
  double abstention_rate = 0;
  double selective_accuracy = 0;  ///< The accuracy on the rows without an abstention; NaN if there are none.
  double mean_uncertainty = 0;
};

/// Scores the `predictions` of all ranks of `comm`. `truth` is one column with the class index of each local row. If it
/// has no columns, only `abstention_rate` and `mean_uncertainty` are meaningful. Collective.
ClassificationScores compute_scores(const parallel::Communicator& comm, const Classification& predictions, View truth);

/// Replaces each row of `scores` by softmax(`inverse_temperature` · row).
void apply_softmax(double inverse_temperature, MutableView scores);

/// Temperature scaling: the maximum-likelihood inverse temperature in [1e-2, 1e4]. `scores` has one column for each
/// class, and `truth` holds the class index of each row. Not collective.
double fit_inverse_temperature(View scores, std::span<const double> truth);

}  // namespace posterium::stats
