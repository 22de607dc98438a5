#pragma once

#include "posterium/core/random.hpp"
#include "posterium/nn/operations.hpp"

namespace posterium::nn {

/// Assigns each weight matrix of a model a slot in one flat vector, and records its initializer.
class WeightLayout {
 public:
  /// Appends a matrix whose initial entries are uniform on `center` ± `half_width`.
  WeightSlot add_matrix(Index rows, Index cols, double half_width, double center = 0);

  Index size() const { return size_; }
  /// The initial values of the weights with indices in `range`. Indices from `size()` on get zero.
  std::vector<float> make_initial_values(Range range, const Random& random) const;

 private:
  struct Initializer {
    WeightSlot slot;
    double half_width;
    double center;
  };

  std::vector<Initializer> initializers_;
  Index size_ = 0;
};

/// A fully connected layer.
struct Linear {
  Linear() = default;
  /// The initial weights and bias are uniform on ±`gain`/√`input_count`.
  Linear(WeightLayout& layout, Index input_count, Index output_count, bool has_bias = true, double gain = 1);

  Tensor operator()(Tape& tape, Tensor x, FusedActivation activation = FusedActivation::none) const {
    return apply_linear(tape, x, tape.make_weights(weights), tape.make_weights(bias), activation);
  }

  WeightSlot weights;
  WeightSlot bias;
};

/// A multilayer perceptron: linear layers with ReLUs between them.
struct Mlp {
  Mlp() = default;
  /// `widths` starts with the input width. `gain` scales the initial weights, as in `Linear`.
  Mlp(WeightLayout& layout, const std::vector<Index>& widths, double gain = 1);

  /// `output_activation` follows the last layer.
  Tensor operator()(Tape& tape, Tensor x, FusedActivation output_activation = FusedActivation::none) const;

  std::vector<Linear> layers;
};

/// A residual connection followed by layer normalization: LayerNorm(a + b).
struct ResidualLayerNorm {
  ResidualLayerNorm() = default;
  ResidualLayerNorm(WeightLayout& layout, Index width)
      : weight(layout.add_matrix(1, width, 0, 1)), bias(layout.add_matrix(1, width, 0)) {}

  Tensor operator()(Tape& tape, Tensor a, Tensor b) const {
    return add_layer_norm(tape, a, b, tape.make_weights(weight), tape.make_weights(bias));
  }

  WeightSlot weight;
  WeightSlot bias;
};

}  // namespace posterium::nn
