#pragma once

#include "posterium/nn/tape.hpp"

/// Differentiable operations. A span argument must stay valid until the tape's pass ends.
namespace posterium::nn {

/// An activation function that is applied while the matrix product is still in registers.
enum class FusedActivation { none, relu };

/// Partitions rows into consecutive segments: segment s is the rows from offsets[s] to offsets[s + 1], exclusive.
using SegmentOffsets = std::span<const Index>;

/// activation(xW + bias). `bias` may be null.
Tensor apply_linear(Tape& tape, Tensor x, Tensor w, Tensor bias, FusedActivation activation = FusedActivation::none);

// Elementwise operations.
Tensor add(Tape& tape, Tensor a, Tensor b);
Tensor square(Tape& tape, Tensor x);
Tensor apply_relu(Tape& tape, Tensor x);

/// The reparameterization trick: mean + √variance · noise. `noise` gets no gradient.
Tensor reparameterize(Tape& tape, Tensor mean, Tensor variance, Tensor noise);

/// Row i is ReLU(a[a_rows[i]] + b[b_rows[i]]).
Tensor gather_add_relu(Tape& tape, Tensor a, std::span<const Index> a_rows, Tensor b, std::span<const Index> b_rows);

/// Row i is x[rows[i]].
Tensor gather_rows(Tape& tape, Tensor x, std::span<const Index> rows);

/// Row s is the mean of the rows in segment s, or zero if that segment is empty.
Tensor compute_segment_means(Tape& tape, Tensor x, SegmentOffsets offsets);

/// Layer normalization of each row of a + b, with the elementwise affine parameters `weight` and `bias`.
Tensor add_layer_norm(Tape& tape, Tensor a, Tensor b, Tensor weight, Tensor bias);

struct AttentionParameters {
  SegmentOffsets query_offsets;
  SegmentOffsets key_offsets;  ///< Segment s of the queries attends only to segment s of the keys.
  Index head_count;            ///< Must divide the column count.
  float scale;
};
/// Multi-head scaled dot-product attention: softmax(scale · QKᵀ)V in each head. A query with no keys gets zeros.
Tensor apply_attention(Tape& tape, Tensor q, Tensor k, Tensor v, const AttentionParameters& parameters);

/// A tensor row holds one image in channels-last order.
struct ImageShape {
  Index height = 1;
  Index width = 1;
  Index channels = 1;

  Index size() const { return height * width * channels; }
  ImageShape get_convolved_shape(Index kernel_size, Index filter_count) const {
    return {height - kernel_size + 1, width - kernel_size + 1, filter_count};
  }
  ImageShape get_pooled_shape(Index pool_size) const { return {height / pool_size, width / pool_size, channels}; }
};

/// A 2D convolution with square filters, stride 1 and no padding. `w` has one row for each filter, in channels-last
/// order. If `pool_size` is positive, max pooling and a ReLU are fused, so the unpooled feature map stays in cache.
Tensor convolve(Tape& tape, Tensor x, ImageShape shape, Index kernel_size, Tensor w, Tensor bias, Index pool_size = 0);

/// Max pooling over disjoint `pool_size` × `pool_size` windows, followed by a ReLU.
Tensor apply_max_pool_relu(Tape& tape, Tensor x, ImageShape shape, Index pool_size);

}  // namespace posterium::nn
