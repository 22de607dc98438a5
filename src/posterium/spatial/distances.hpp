#pragma once

#include "posterium/core/matrix.hpp"

/// Squared Euclidean distances, vectorized with Highway.
namespace posterium::spatial {

/// From `point` to the nearest point of `box`, which holds the minimum of each coordinate and then the maximum.
double compute_box_distance(std::span<const double> point, const double* box);

inline constexpr Index distance_batch_size = 16;
/// From `point` to each row of `rows`. Reads `rows` and writes `out` up to the next multiple of `distance_batch_size`
/// rows, so both need padding.
void compute_row_distances(std::span<const double> point, View rows, double* out);

}  // namespace posterium::spatial
