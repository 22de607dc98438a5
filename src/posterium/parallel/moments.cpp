#include "posterium/parallel/moments.hpp"

#include <cmath>
#include <limits>

namespace posterium::parallel {

std::vector<Moments> compute_column_moments(const Communicator& comm, View local_rows) {
  const auto row_count = static_cast<double>(comm.sum(local_rows.rows()));
  const auto fold_columns = [&](double initial_value, auto combine) {
    Vector results(local_rows.cols(), initial_value);
    for (Index j = 0; j < local_rows.cols(); ++j) {
      for (const double value : local_rows.col(j)) results[j] = combine(results[j], value, j);
    }
    return results;
  };
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Vector minima =
      fold_columns(infinity, [](double extremum, double value, Index) { return std::min(extremum, value); });
  Vector maxima =
      fold_columns(-infinity, [](double extremum, double value, Index) { return std::max(extremum, value); });
  comm.min_in_place(minima);
  comm.max_in_place(maxima);
  // Subtracting the minimum before summing keeps a large offset from losing precision.
  Vector means = fold_columns(0, [&](double sum, double value, Index j) { return sum + (value - minima[j]); });
  comm.sum_in_place(means);
  for (Index j = 0; j < local_rows.cols(); ++j) means[j] = minima[j] + means[j] / row_count;
  // Scaling deviations by a power of two near 1/range keeps their squares from overflowing or underflowing.
  Vector scale_factors;
  for (Index j = 0; j < local_rows.cols(); ++j)
    scale_factors.push_back(
        maxima[j] > minima[j] ? std::exp2(-std::clamp(std::ilogb(maxima[j] - minima[j]), -1000, 1000)) : 1);
  Vector sums_of_squares = fold_columns(0, [&](double sum, double value, Index j) {
    const double scaled_deviation = (value - means[j]) * scale_factors[j];
    return sum + scaled_deviation * scaled_deviation;
  });
  comm.sum_in_place(sums_of_squares);

  std::vector<Moments> moments(local_rows.cols());
  for (Index j = 0; j < local_rows.cols(); ++j)
    moments[j] = {means[j], std::sqrt(sums_of_squares[j] / row_count) / scale_factors[j], minima[j], maxima[j]};
  return moments;
}

}  // namespace posterium::parallel
