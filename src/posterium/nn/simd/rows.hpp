#pragma once

#include "posterium/nn/simd/product.hpp"

namespace posterium::nn::simd {

/// Kernels on contiguous rows.
struct RowKernels {
  /// y += alpha · x
  void (*axpy)(float alpha, const float* x, float* y, Index count);
  /// y = max(a + b, 0)
  void (*add_relu)(const float* a, const float* b, float* y, Index count);
  /// Zeroes `gradient` where `relu_output` is zero, and then adds its rows to `bias_gradient`. If either of those
  /// pointers is null, its step is skipped.
  void (*backpropagate_relu_bias)(const float* relu_output, float* gradient, Index rows, Index cols,
                                  float* bias_gradient);
  /// Where candidates[i] > maxima[i], sets maxima[i] = candidates[i] and argmax[i] = index.
  void (*update_argmax)(const float* candidates, std::int32_t index, float* maxima, std::int32_t* argmax, Index count);

  /// Standardizes each row of a + b into `normalized`, stores its 1/σ in `inverse_stds`, and sets
  /// y = normalized · weight + bias.
  void (*add_layer_norm)(const float* a, const float* b, const float* weight, const float* bias, Index rows, Index cols,
                         float* normalized, float* inverse_stds, float* y);
  /// Replaces `gradient`, that of y, by that of a + b, and accumulates into `weight_gradient` and `bias_gradient`.
  void (*backpropagate_layer_norm)(const float* normalized, const float* inverse_stds, const float* weight, Index rows,
                                   Index cols, float* gradient, float* weight_gradient, float* bias_gradient);

  /// Replaces each column of `x` by softmax(scale · column). `cols` must be a multiple of `get_segment_length()`.
  void (*apply_column_softmax)(float scale, float* x, Index rows, Index cols);
  /// Replaces `gradient`, that of the `probabilities` from `apply_column_softmax`, by that of its input.
  void (*backpropagate_column_softmax)(float scale, const float* probabilities, float* gradient, Index rows,
                                       Index cols);
};

/// The kernels for this CPU's instruction set.
const RowKernels& get_row_kernels();

}  // namespace posterium::nn::simd
