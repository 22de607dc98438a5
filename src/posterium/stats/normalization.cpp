#include "posterium/stats/normalization.hpp"

#include <nlohmann/json.hpp>

#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/parallel/moments.hpp"

namespace posterium::stats {
namespace {

/// A power of two that brings `magnitude` near 1, where squares can neither overflow nor underflow.
double compute_unit_gain(double magnitude) { return std::exp2(-std::clamp(std::ilogb(magnitude), -1000, 1000)); }

void normalize_rows(MutableView x) {
  const auto column_count = static_cast<double>(x.cols());
  // Subtracting each row's first value makes a constant row exactly zero.
  const Matrix first_column(x.col_block({0, 1}));
  Vector means(x.rows());
  Vector gains(x.rows());
  Vector unit_gains(x.rows());
  for (Index j = 0; j < x.cols(); ++j) {
    for (Index i = 0; i < x.rows(); ++i) {
      means[i] += (x(i, j) -= first_column(i, 0)) / column_count;
      unit_gains[i] = std::max(unit_gains[i], std::abs(x(i, j)));
    }
  }
  for (double& unit_gain : unit_gains) unit_gain = compute_unit_gain(unit_gain);
  for (Index j = 0; j < x.cols(); ++j) {
    for (Index i = 0; i < x.rows(); ++i) gains[i] += std::pow(x(i, j) = (x(i, j) - means[i]) * unit_gains[i], 2);
  }
  for (double& gain : gains) gain = gain > 0 ? std::sqrt(column_count / gain) : 0;
  for (Index j = 0; j < x.cols(); ++j) {
    for (Index i = 0; i < x.rows(); ++i) x(i, j) *= gains[i];
  }
}

void append_column(double mean, double standard_deviation, Normalization& normalization) {
  const double gain = standard_deviation > 0 ? 1 / standard_deviation : 0;
  if (!std::isfinite(mean) || !std::isfinite(standard_deviation) || !std::isfinite(gain))
    throw_input_error("a column with mean {:g} and standard deviation {:g} cannot be normalized; change its units",
                      mean, standard_deviation);
  normalization.center.push_back(mean);
  normalization.gain.push_back(gain);
}

}  // namespace

Normalization Normalization::fit(const parallel::Communicator& comm, NormalizationKind kind, View x) {
  Normalization result{kind == NormalizationKind::row};
  if (kind == NormalizationKind::row || kind == NormalizationKind::none) return result;
  for (const parallel::Moments& moments : parallel::compute_column_moments(comm, x))
    append_column(moments.mean, moments.standard_deviation, result);
  return result;
}

Normalization Normalization::fit_per_channel(const parallel::Communicator& comm, Index channel_count, View x) {
  const std::vector<parallel::Moments> moments = parallel::compute_column_moments(comm, x);
  const double pixel_weight = static_cast<double>(channel_count) / static_cast<double>(x.cols());
  // Means are accumulated relative to the channel's first pixel, so that a large offset loses no digits.
  Vector means(channel_count);
  for (Index j = 0; j < x.cols(); ++j)
    means[j % channel_count] += pixel_weight * (moments[j].mean - moments[j % channel_count].mean);
  for (Index channel = 0; channel < channel_count; ++channel) means[channel] += moments[channel].mean;
  Vector norms(channel_count);
  for (Index j = 0; j < x.cols(); ++j)
    norms[j % channel_count] =
        std::hypot(norms[j % channel_count], moments[j].standard_deviation, moments[j].mean - means[j % channel_count]);
  Normalization result;
  for (Index j = 0; j < x.cols(); ++j)
    append_column(means[j % channel_count], std::sqrt(pixel_weight) * norms[j % channel_count], result);
  return result;
}

void Normalization::apply(MutableView x) const {
  parallel_for_chunks(x.rows(), 512, [&](Range rows, int) {
    if (is_per_row) normalize_rows(x.row_block(rows));
    for (Index j = 0; j < std::ssize(center); ++j) {
      for (double& value : x.row_block(rows).col(j)) value = (value - center[j]) * gain[j];
    }
  });
}

void to_json(io::Json& json, const Normalization& normalization) {
  json = {{"by_row", normalization.is_per_row}, {"centre", normalization.center}, {"gain", normalization.gain}};
}

void from_json(const io::Json& json, Normalization& normalization) {
  normalization = {json.at("by_row"), json.at("centre"), json.at("gain")};
}

}  // namespace posterium::stats
