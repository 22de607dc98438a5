#include <cmath>

#include "posterium/report/binning.hpp"
#include "posterium/report/sections.hpp"

namespace posterium::report {
namespace {

/// The columns of `outcomes`, which has a row for each prediction.
constexpr Index uncertainty_column = 0;
constexpr Index confidence_column = 1;
constexpr Index correctness_column = 2;  ///< 1 if the predicted class is correct, and otherwise 0.

std::string plot_confusion_matrix(const parallel::Communicator& comm, const io::Dataset& data,
                                  const stats::Classification& predictions) {
  const std::vector<std::string>& classes = data.schema.get_classes();
  Matrix counts(std::ssize(classes), std::ssize(classes));
  for (Index i = 0; i < data.rows(); ++i) counts(predictions.get_label(i), static_cast<Index>(data.y(i, 0))) += 1;
  comm.sum_in_place(counts.flat());
  std::ranges::replace(counts.flat(), 0.0, NAN);
  return Plot(Axis::make_categorical("predicted", classes), Axis::make_categorical("true", classes))
      .add_heatmap(counts, "rows", classes.size() <= 12)
      .to_svg();
}

std::string plot_abstention_curve(const Matrix& outcomes) {
  std::vector<Index> order = list_indices({0, outcomes.rows()});
  std::ranges::stable_sort(order, {}, [&](Index i) { return outcomes(i, uncertainty_column); });
  Vector abstention_rates;
  Vector accuracies;
  double correct_count = 0;
  for (Index retained_count = 1; retained_count <= outcomes.rows(); ++retained_count) {
    correct_count += outcomes(order[retained_count - 1], correctness_column);
    if (2 * retained_count < outcomes.rows() ||
        (outcomes.rows() - retained_count) % ceil_div(outcomes.rows(), 400) != 0)
      continue;
    abstention_rates.push_back(1 - static_cast<double>(retained_count) / static_cast<double>(outcomes.rows()));
    accuracies.push_back(correct_count / static_cast<double>(retained_count));
  }
  return Plot({"abstention rate", 0, 0.5}, Axis::make_enclosing("accuracy on retained rows", accuracies))
      .add_line(abstention_rates, accuracies)
      .to_svg();
}

std::string plot_reliability_diagram(const Matrix& outcomes) {
  // For each confidence bin: the row count, the mean confidence and the accuracy. Bins of under 5 rows are omitted.
  Matrix bins(10, 3);
  for (Index i = 0; i < outcomes.rows(); ++i) {
    const std::array terms{1.0, outcomes(i, confidence_column), outcomes(i, correctness_column)};
    const Index bin = get_bin_index({}, outcomes(i, confidence_column), bins.rows());
    add_scaled(1, View(terms.data(), 1, 3), bins.row_block({bin, bin + 1}));
  }
  for (Index bin = 0; bin < bins.rows(); ++bin)
    scale(bins.row_block({bin, bin + 1}), bins(bin, 0) >= 5 ? 1 / bins(bin, 0) : NAN);
  return Plot({"predicted probability"}, {"accuracy"})
      .add_line(Vector{0, 1}, Vector{0, 1}, Plot::gray)
      .add_line(bins.col(1), bins.col(2))
      .add_points(bins.col(1), bins.col(2))
      .to_svg();
}

void add_uncertain_images(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                          const stats::Classification& predictions) {
  constexpr Index max_image_count = 24;
  const auto select_most_uncertain = [&](std::span<const double> uncertainty) {
    std::vector<Index> order = list_indices({0, std::ssize(uncertainty)});
    std::ranges::stable_sort(order, std::greater(), [&](Index i) { return uncertainty[i]; });
    order.resize(std::min(max_image_count, std::ssize(order)));
    return order;
  };
  const std::vector<Index> local_rows = select_most_uncertain(predictions.uncertainty);
  const Matrix uncertainties = comm.all_gather_rows(take_rows(as_column(predictions.uncertainty), local_rows));
  const Matrix labels = comm.all_gather_rows(
      take_rows(concatenate_columns(predictions.to_table().col_block({0, 1}), data.y), local_rows));
  const Matrix images = make_transposed(comm.all_gather_rows(take_rows(data.x, local_rows)));
  page.add_heading("The most uncertain images");
  for (const Index i : select_most_uncertain(uncertainties.flat())) {
    const auto get_class_name = [&](Index column) {
      return data.schema.get_classes()[static_cast<Index>(labels(i, column))];
    };
    page.add_figure(make_image_element(images.col(i), data.schema.image_shape),
                    "predicted " + get_class_name(0) + (labels.cols() > 1 ? ", true " + get_class_name(1) : ""), true);
  }
}

}  // namespace

void add_classification_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                                const stats::Classification& predictions) {
  if (data.y.cols() > 0) {
    page.add_heading("Predictions");
    Matrix outcomes(data.rows(), 3);
    for (Index i = 0; i < data.rows(); ++i) {
      const Index label = predictions.get_label(i);
      outcomes(i, uncertainty_column) = predictions.uncertainty[i];
      outcomes(i, confidence_column) = predictions.probabilities(i, label);
      outcomes(i, correctness_column) = static_cast<double>(label) == data.y(i, 0) ? 1 : 0;
    }
    outcomes = subsample_rows(comm, outcomes, 200'000);
    page.add_figure(plot_confusion_matrix(comm, data, predictions), "The confusion matrix.");
    page.add_figure(plot_abstention_curve(outcomes),
                    "Accuracy when the classifier abstains on the most uncertain rows.");
    page.add_figure(plot_reliability_diagram(outcomes), "Calibration. Below the line, the model is overconfident.");
  }
  if (!data.schema.image_shape.empty()) add_uncertain_images(page, comm, data, predictions);
}

}  // namespace posterium::report
