#include "posterium/report/binning.hpp"

#include <cmath>

#include "posterium/parallel/moments.hpp"

namespace posterium::report {

Axis make_global_axis(const parallel::Communicator& comm, std::string name, View values) {
  Vector extremes;
  for (const parallel::Moments& moments : parallel::compute_column_moments(comm, values))
    extremes.insert(extremes.end(), {moments.min, moments.max});
  return Axis::make_enclosing(std::move(name), extremes);
}

void add_scatter(Plot& plot, const parallel::Communicator& comm, const Axis& x_axis, const Axis& y_axis,
                 std::span<const double> x, std::span<const double> y) {
  if (comm.sum(std::ssize(x)) <= 2000) {
    const Matrix global_points = comm.all_gather_rows(concatenate_columns(as_column(x), as_column(y)));
    plot.add_points(global_points.col(0), global_points.col(1));
    return;
  }
  Matrix counts(80, 60);
  for (std::size_t i = 0; i < x.size(); ++i)
    counts(get_bin_index(x_axis, x[i], counts.rows()), get_bin_index(y_axis, y[i], counts.cols())) += 1;
  comm.sum_in_place(counts.flat());
  for (double& count : counts.flat()) count = std::log10(count);
  plot.add_heatmap(counts, "log₁₀ row count");
}

Matrix subsample_rows(const parallel::Communicator& comm, View rows, Index max_row_count) {
  const Index first_row = comm.get_global_range(rows.rows()).begin;
  const Index stride = ceil_div(comm.sum(rows.rows()), max_row_count);
  return comm.all_gather_rows(
      take_rows(rows, list_indices_where(rows.rows(), [&](Index i) { return (first_row + i) % stride == 0; })));
}

}  // namespace posterium::report
