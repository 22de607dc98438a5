#include <nlohmann/json.hpp>

#include <cmath>

#include "posterium/core/random.hpp"
#include "posterium/report/binning.hpp"
#include "posterium/report/sections.hpp"
#include "posterium/stats/scores.hpp"

namespace posterium::report {

void add_importance_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                            const std::function<Matrix(View)>& compute_outputs) {
  const std::vector<io::Column>& features = data.schema.features;
  if (features.size() < 2 || features.size() > 500 || !data.schema.image_shape.empty()) return;
  const Matrix sample = subsample_rows(comm, data.x, std::min<Index>(200, 15'000 / std::ssize(features)));
  const Range local_range = comm.share(sample.rows());
  std::vector<Index> permuted_rows = list_indices(local_range);
  std::ranges::transform(permuted_rows, permuted_rows.begin(),
                         RandomPermutation(sample.rows(), Random(0, RandomStream::subset)));
  const Matrix baseline_outputs = compute_outputs(sample.row_block(local_range));

  // A categorical feature has a column for each level.
  std::vector<Range> feature_columns;
  feature_columns.reserve(features.size());
  for (Range previous; const io::Column& column : features)
    feature_columns.push_back(previous = {previous.end, previous.end + std::max<Index>(1, std::ssize(column.levels))});
  // Prediction is fastest in large batches, so each call takes a permuted copy of the sample for up to 64 features.
  Vector importances(features.size());
  for (const Range batch : split_into_chunks({0, std::ssize(features)}, 64)) {
    const auto get_copy_rows = [&](Index j) {
      return get_even_partition(local_range.size() * batch.size(), batch.size(), j - batch.begin);
    };
    Matrix permuted_inputs(local_range.size() * batch.size(), sample.cols());
    for (const Index j : list_indices(batch)) {
      copy(sample.row_block(local_range), permuted_inputs.row_block(get_copy_rows(j)));
      gather_rows(sample.col_block(feature_columns[j]), permuted_rows,
                  permuted_inputs.block(get_copy_rows(j), feature_columns[j]));
    }
    const Matrix outputs = compute_outputs(permuted_inputs);
    for (const Index j : list_indices(batch)) {
      Matrix differences(outputs.row_block(get_copy_rows(j)));
      add_scaled(-1, baseline_outputs, differences);
      importances[j] =
          stats::compute_rms(comm, differences.flat()) * std::sqrt(static_cast<double>(differences.cols()));
    }
  }
  std::vector<Index> order = list_indices({0, std::ssize(importances)});
  std::ranges::stable_sort(order, {}, [&](Index j) { return importances[j]; });
  order.erase(order.begin(), order.end() - std::min<Index>(20, std::ssize(order)));
  std::vector<std::string> names;
  std::ranges::transform(order, std::back_inserter(names), [&](Index j) { return features[j].name; });
  Plot plot({"root mean square change", 0, Axis::make_enclosing("", importances).max},
            Axis::make_categorical("", names));
  for (double position = 0; const Index j : order) {
    plot.add_rectangle(0, importances[j], position + 0.15, position + 0.85);
    position += 1;
  }
  page.add_figure(plot.to_svg(), "Permutation importance: the change in the predictions when one input is permuted.");
}

void add_training_section(Page& page, const io::Json& summary) {
  if (!summary.contains("curve")) return;
  const io::Json& curve = summary["curve"];
  const Vector steps = curve.at("step");
  const Vector losses = curve.at("loss");
  const Vector validation_losses = curve.value("validation_loss", Vector());
  Vector all_losses = losses;
  all_losses.append_range(validation_losses);
  Plot plot(Axis::make_enclosing(summary["model"] == "gp" ? "evaluation" : "step", steps),
            Axis::make_enclosing("loss per row", all_losses));
  plot.add_line(steps, losses, 0, "training");
  if (!validation_losses.empty()) plot.add_line(steps, validation_losses, 1, "validation");
  page.add_figure(plot.to_svg(), summary["model"] == "gp"
                                     ? "Training loss, on nested subsets and from several initial guesses."
                                     : "Training loss.");
}

}  // namespace posterium::report
