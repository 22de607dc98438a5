#include "posterium/nn/layers.hpp"

#include <cmath>

#include "posterium/core/error.hpp"

namespace posterium::nn {

WeightSlot WeightLayout::add_matrix(Index rows, Index cols, double half_width, double center) {
  if (static_cast<double>(size_) + static_cast<double>(rows) * static_cast<double>(cols) > 1e9)
    throw_input_error("the network has more than 10^9 weights; use fewer or narrower layers");
  const WeightSlot slot{size_, rows, cols};
  initializers_.push_back({slot, half_width, center});
  size_ += slot.size();
  return slot;
}

std::vector<float> WeightLayout::make_initial_values(Range range, const Random& random) const {
  std::vector<float> values(range.size());
  for (const auto& [slot, half_width, center] : initializers_) {
    for (Index i = std::max(slot.offset, range.begin); i < std::min(slot.offset + slot.size(), range.end); ++i)
      values[i - range.begin] = static_cast<float>(center + half_width * (2 * random.sample_uniform(i) - 1));
  }
  return values;
}

Linear::Linear(WeightLayout& layout, Index input_count, Index output_count, bool has_bias, double gain) {
  const double half_width = gain / std::sqrt(static_cast<double>(input_count));
  weights = layout.add_matrix(input_count, output_count, half_width);
  bias = layout.add_matrix(has_bias ? 1 : 0, output_count, half_width);
}

Mlp::Mlp(WeightLayout& layout, const std::vector<Index>& widths, double gain) {
  for (std::size_t i = 1; i < widths.size(); ++i) layers.emplace_back(layout, widths[i - 1], widths[i], true, gain);
}

Tensor Mlp::operator()(Tape& tape, Tensor x, FusedActivation output_activation) const {
  for (const Linear& layer : layers)
    x = layer(tape, x, &layer == &layers.back() ? output_activation : FusedActivation::relu);
  return x;
}

}  // namespace posterium::nn
