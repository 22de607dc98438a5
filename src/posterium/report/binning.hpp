#pragma once

#include "posterium/parallel/communicator.hpp"
#include "posterium/report/plot.hpp"

/// Plots whose size is independent of the row count. Functions that take a communicator are collective, and take this
/// rank's rows.
namespace posterium::report {

/// An axis that encloses `values` on all ranks.
Axis make_global_axis(const parallel::Communicator& comm, std::string name, View values);

/// Adds a scatter plot of up to 2,000 points, or a two-dimensional histogram of more.
void add_scatter(Plot& plot, const parallel::Communicator& comm, const Axis& x_axis, const Axis& y_axis,
                 std::span<const double> x, std::span<const double> y);

/// Gathers at most `max_row_count` evenly spaced rows on every rank.
Matrix subsample_rows(const parallel::Communicator& comm, View rows, Index max_row_count);

/// The index of the bin that contains `value`, among `bin_count` equal bins that cover `axis`.
inline Index get_bin_index(const Axis& axis, double value, Index bin_count) {
  const double fraction = axis.normalize(value);
  return fraction > 0 ? std::min(bin_count - 1, static_cast<Index>(fraction * static_cast<double>(bin_count))) : 0;
}

}  // namespace posterium::report
