#pragma once

#include "posterium/nn/tape.hpp"
#include "posterium/stats/normalization.hpp"

namespace posterium::nn {

/// Data in the format of a network's inputs: normalized, single precision and row-major.
struct NormalizedRows {
  NormalizedRows() = default;
  NormalizedRows(View x, const stats::Normalization& normalization);

  Index get_row_count() const { return width == 0 ? 0 : std::ssize(values) / width; }
  const float* row(Index i) const { return values.data() + i * width; }
  /// Copies `rows` to an input tensor on `tape`.
  Tensor to_tensor(Tape& tape, Range rows) const;

  std::vector<float> values;
  Index width = 0;  ///< The column count.
};

/// Standardizes each column of `y`, which holds this rank's rows. Unlike a constant input, a constant target gets a
/// nonzero gain, so that the normalization is invertible. Collective.
stats::Normalization fit_target_normalization(const parallel::Communicator& comm, View y);

}  // namespace posterium::nn
