#include "posterium/nn/tape.hpp"

#include <ranges>

namespace posterium::nn {

float* Node::get_gradient_accumulator() {
  if (!mark_gradient_written()) std::fill_n(gradient, size(), 0.0F);
  return gradient;
}

void Tape::begin_pass(const float* weights, float* gradients) {
  weights_ = weights;
  gradients_ = gradients;
  position_ = {};
  steps_.clear();
}

void* Tape::allocate_bytes(Index byte_count) {
  constexpr Index alignment = cache_line_bytes;
  const Index padded_bytes = round_up(byte_count, alignment) + alignment;
  while (position_.block_index == blocks_.size() ||
         position_.used_bytes + padded_bytes > std::ssize(blocks_[position_.block_index])) {
    if (position_.block_index == blocks_.size()) {
      // The minimum block size doubles from 1 MiB to 16 MiB.
      const Index min_block_bytes = Index{1} << std::min<std::size_t>(20 + blocks_.size(), 24);
      blocks_.emplace_back(std::max(2 * padded_bytes, min_block_bytes));
    } else {
      position_ = {position_.block_index + 1, 0};
    }
  }
  return blocks_[position_.block_index].data() +
         std::exchange(position_.used_bytes, position_.used_bytes + padded_bytes);
}

Tensor Tape::make_input(Index rows, Index cols) {
  return std::construct_at(allocate<Node>(1).data(), Node{allocate<float>(rows * cols).data(), nullptr, rows, cols});
}

Tensor Tape::make_output(Index rows, Index cols) {
  Tensor output = make_input(rows, cols);
  if (is_recording()) output->gradient = allocate<float>(rows * cols).data();
  return output;
}

Tensor Tape::make_weights(WeightSlot slot) {
  if (slot.size() == 0) return nullptr;
  // The cast is safe because no operation writes to its inputs.
  const Node node{const_cast<float*>(weights_) + slot.offset, is_recording() ? gradients_ + slot.offset : nullptr,
                  slot.rows, slot.cols, true};
  return std::construct_at(allocate<Node>(1).data(), node);
}

void Tape::backward() {
  for (const BackwardStep& step : std::views::reverse(steps_)) {
    if (step.output->has_gradient) step.invoke(step.closure);
  }
}

}  // namespace posterium::nn
