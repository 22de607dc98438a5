#include "posterium/nn/rows.hpp"

#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/stats/validation.hpp"

namespace posterium::nn {

NormalizedRows::NormalizedRows(View x, const stats::Normalization& normalization)
    : values(x.rows() * x.cols()), width(x.cols()) {
  // Larger values would overflow single precision when squared, and lie far outside the training data.
  constexpr double max_magnitude = 1e9;
  parallel_for_chunks(x.rows(), 64, [&](Range rows, int) {
    Matrix chunk(x.row_block(rows));
    normalization.apply(chunk);
    for (Index i = 0; i < chunk.rows(); ++i) {
      for (Index j = 0; j < width; ++j)
        values[(rows.begin + i) * width + j] =
            static_cast<float>(std::clamp(chunk(i, j), -max_magnitude, max_magnitude));
    }
  });
}

Tensor NormalizedRows::to_tensor(Tape& tape, Range rows) const {
  Tensor x = tape.make_input(rows.size(), width);
  std::copy_n(row(rows.begin), x->size(), x->data);
  return x;
}

stats::Normalization fit_target_normalization(const parallel::Communicator& comm, View y) {
  stats::Normalization normalization = stats::Normalization::fit(comm, stats::NormalizationKind::column, y);
  for (Index target = 0; target < y.cols(); ++target) {
    if (normalization.gain[target] != 0) continue;
    const double magnitude = normalization.center[target] != 0 ? std::abs(normalization.center[target]) : 1;
    normalization.gain[target] = std::min(1e6 / magnitude, 0.1 / stats::min_target_scale);
  }
  return normalization;
}

}  // namespace posterium::nn
