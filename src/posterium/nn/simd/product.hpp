#pragma once

#include "posterium/core/range.hpp"

/// The single-precision kernels of the networks, compiled for every instruction set and dispatched at run time.
/// Matrices are row-major, and strides and offsets count floats.
namespace posterium::nn::simd {

/// The maximum number of floats in a SIMD vector.
inline constexpr Index max_lane_count = 16;

/// A `rows` × `depth` matrix whose entry (i, k) is at
///
///   data + i · row_stride + (k / run_length) · run_stride + (k % run_length) · depth_stride.
///
/// This covers a matrix, its transpose, and the patches of an image without an im2col copy.
struct LeftOperand {
  const float* data;
  Index rows;
  Index depth;
  Index row_stride;
  Index depth_stride = 1;
  const std::int32_t* row_offsets = nullptr;  ///< If not null, row_offsets[i] replaces i · row_stride.
  Index run_length = depth;
  Index run_stride = 0;
};

/// A matrix whose entry (k, j) is at data + k · depth_stride + j · col_stride, unless it is packed.
struct RightOperand {
  const float* data;
  Index cols;
  Index depth_stride;
  Index col_stride = 1;
  bool is_packed = false;  ///< True for the result of `pack_right_operand`.
};

/// The destination of a product, and the operations that are fused with it.
struct ProductOutput {
  float* data;
  Index stride;
  bool accumulates = false;     ///< Whether the previous contents of `data` are added.
  const float* bias = nullptr;  ///< If not null, it is added to every row.
  bool applies_relu = false;
};

/// C = AB, with the fused operations of `c`.
void multiply(const LeftOperand& a, const RightOperand& b, const ProductOutput& c);

/// Writes the transpose of the `rows` × `cols` matrix `input` to `output`.
void transpose(const float* input, Index rows, Index cols, Index input_stride, float* output, Index output_stride);

/// Packs `b` into panels, for use in several products. `buffer` must hold `get_packed_size(depth, b.cols)` floats.
RightOperand pack_right_operand(const RightOperand& b, Index depth, float* buffer);
inline Index get_packed_size(Index depth, Index cols) { return depth * round_up(cols, 2 * max_lane_count); }

/// A linear combination of `count` patches: term t is factors[t] times the patch at offsets[t].
struct SparseTerms {
  const float* factors;
  const std::int32_t* offsets;
  Index count;
};

/// The `count` segments that cover a patch, as offsets from its start in the source and in the target.
struct PatchSegments {
  const std::int32_t* source_offsets;
  const std::int32_t* target_offsets;
  Index count;
};

/// The number of floats in a segment: the lane count of the dispatched instruction set.
Index get_segment_length();

/// Adds Σₜ factors[t] · (the patch at source + offsets[t]) to the patch at `target`.
void accumulate_patches(const SparseTerms& terms, const PatchSegments& segments, const float* source, float* target);

}  // namespace posterium::nn::simd
