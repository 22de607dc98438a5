#pragma once

#include <cstdint>

#include "posterium/core/matrix.hpp"

namespace posterium::stats {

/// Generates uniform points in the unit cube, and noisy values of a function at them. The function is a sum of random
/// Fourier features, which approximates a sample from a GP with an RBF kernel of variance 1.
struct SyntheticGenerator {
  Index input_count = 1;
  double lengthscale = 0.2;
  double noise_variance = 0.01;
  std::uint64_t seed = 0;           ///< For the points and the noise.
  std::uint64_t function_seed = 0;  ///< For the function.

  /// The rows `range` of an unbounded table, in which each row depends only on its index. The target is the last
  /// column.
  Matrix generate_rows(Range range) const;
};

}  // namespace posterium::stats
