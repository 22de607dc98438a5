#include "posterium/nn/simd/product.hpp"

#include <array>
#include <utility>

#include "posterium/core/aligned.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/nn/simd/product.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::nn::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, max_lane_count>;
using Vec = hn::Vec<Tag>;
constexpr Tag d;

HWY_INLINE Index get_lane_count() { return static_cast<Index>(hn::Lanes(d)); }

HWY_INLINE Index get_panel_width() { return 2 * get_lane_count(); }

constexpr auto max_panel_width = static_cast<Index>(2 * hn::MaxLanes(d));
constexpr Index tile_rows = 6;

// SVE vectors have no size and cannot be array elements, so the accumulators below are parameter packs.

HWY_INLINE void store_result(Vec sum, const ProductOutput& c, Index offset) {
  if (c.accumulates) sum = hn::Add(sum, hn::LoadU(d, c.data + offset));
  hn::StoreU(c.applies_relu ? hn::Max(hn::Zero(d), sum) : sum, d, c.data + offset);
}

/// Accumulator K holds row K / Width and vector K % Width of the tile.
template <Index Width, Index... K>
HWY_INLINE void accumulate_tile(std::integer_sequence<Index, K...>, const LeftOperand& a, const float* const* rows,
                                const float* b, Index b_stride, const ProductOutput& c, auto... sums) {
  for (Index run_begin = 0, run_offset = 0; run_begin < a.depth;
       run_begin += a.run_length, run_offset += a.run_stride) {
#pragma GCC unroll 2
    for (Index k = 0, a_offset = run_offset; k < a.run_length; ++k, a_offset += a.depth_stride, b += b_stride) {
      const Vec b0 = hn::LoadU(d, b);
      const Vec b1 = hn::LoadU(d, b + (Width - 1) * get_lane_count());
      ((sums = hn::MulAdd(hn::Set(d, rows[K / Width][a_offset]), K % Width == 0 ? b0 : b1, sums)), ...);
    }
  }
  const ProductOutput result = c;  // The stores cannot alias a copy, so its members stay in registers.
  (store_result(sums, result, K / Width * result.stride + K % Width * get_lane_count()), ...);
}

template <Index Width, Index... K>
HWY_INLINE void multiply_rows(std::integer_sequence<Index, K...> indices, const LeftOperand& a,
                              const float* const* rows, const float* b, Index b_stride, const ProductOutput& c) {
  const Vec bias0 = c.bias != nullptr ? hn::LoadU(d, c.bias) : hn::Zero(d);
  const Vec bias1 = c.bias != nullptr ? hn::LoadU(d, c.bias + (Width - 1) * get_lane_count()) : hn::Zero(d);
  accumulate_tile<Width>(indices, a, rows, b, b_stride, c, (K % Width == 0 ? bias0 : bias1)...);
}

/// The microkernel. A tile of C, of `Rows` rows by `Width` vectors, stays in registers for the whole depth.
template <Index Rows, Index Width>
void multiply_tile(const LeftOperand& a, Index first_row, const float* b, Index b_stride, const ProductOutput& c) {
  std::array<const float*, Rows> rows;
#pragma GCC unroll 6
  for (Index i = 0; i < Rows; ++i)
    rows[i] = a.data + (a.row_offsets != nullptr ? a.row_offsets[first_row + i] : (first_row + i) * a.row_stride);
  multiply_rows<Width>(std::make_integer_sequence<Index, Rows * Width>(), a, rows.data(), b, b_stride, c);
}

HWY_INLINE void add_to_memory(Vec sum, float* target) { hn::StoreU(hn::Add(sum, hn::LoadU(d, target)), d, target); }

template <Index... P>
HWY_INLINE void accumulate_segments(const SparseTerms& terms, const PatchSegments& segments, const float* source,
                                    float* target, auto... sums) {
  const std::array sources{source + segments.source_offsets[P]...};
  for (Index t = 0; t < terms.count; ++t) {
    const Vec factor = hn::Set(d, terms.factors[t]);
    const Index offset = terms.offsets[t];
    ((sums = hn::MulAdd(factor, hn::LoadU(d, sources[P] + offset), sums)), ...);
  }
  (add_to_memory(sums, target + segments.target_offsets[P]), ...);
}

template <Index... P>
void accumulate_segment_group(std::integer_sequence<Index, P...>, const SparseTerms& terms,
                              const PatchSegments& segments, const float* source, float* target) {
  accumulate_segments<P...>(terms, segments, source, target, (static_cast<void>(P), hn::Zero(d))...);
}

template <Index Width>
constexpr std::array tile_kernels{multiply_tile<1, Width>, multiply_tile<2, Width>, multiply_tile<3, Width>,
                                  multiply_tile<4, Width>, multiply_tile<5, Width>, multiply_tile<6, Width>};

/// Multiplies A by one panel of B, of `cols` columns. If they do not fill whole vectors, each tile of C and the bias
/// pass through a padded buffer.
void multiply_panel(const LeftOperand& a, const float* b, Index b_stride, Index cols, ProductOutput c) {
  const Index panel_width = get_panel_width();
  const auto& kernels_by_row_count = cols > get_lane_count() ? tile_kernels<2> : tile_kernels<1>;
  const bool has_partial_vector = cols % get_lane_count() != 0;
  std::array<float, (tile_rows + 1) * max_panel_width> padded_tile;
  if (has_partial_vector) padded_tile.fill(0);
  if (has_partial_vector && c.bias != nullptr)
    c.bias = std::copy_n(c.bias, cols, &padded_tile[tile_rows * panel_width]) - cols;
  for (Index first = 0; first < a.rows; first += tile_rows, c.data += tile_rows * c.stride) {
    const Index rows = std::min(tile_rows, a.rows - first);
    if (!has_partial_vector) {
      kernels_by_row_count[rows - 1](a, first, b, b_stride, c);
      continue;
    }
    for (Index i = 0; i < rows && c.accumulates; ++i)
      std::copy_n(c.data + i * c.stride, cols, &padded_tile[i * panel_width]);
    kernels_by_row_count[rows - 1](a, first, b, b_stride,
                                   {padded_tile.data(), panel_width, c.accumulates, c.bias, c.applies_relu});
    for (Index i = 0; i < rows; ++i) std::copy_n(&padded_tile[i * panel_width], cols, c.data + i * c.stride);
  }
}

void transpose(const float* input, Index rows, Index cols, Index input_stride, float* output, Index output_stride) {
  Index i = 0;
#if HWY_TARGET != HWY_SCALAR
  // Transposes 4 × 4 blocks. The last block of a row overlaps the previous one if 4 does not divide `cols`.
  const hn::Full128<float> d4;
  for (; i + 4 <= rows && cols >= 4; i += 4) {
    for (Index col = 0; col < cols; col += 4) {
      const Index j = std::min(col, cols - 4);
      const auto load_row = [&](Index r) HWY_ATTR { return hn::LoadU(d4, input + (i + r) * input_stride + j); };
      const auto low_even = hn::InterleaveLower(d4, load_row(0), load_row(2));
      const auto low_odd = hn::InterleaveLower(d4, load_row(1), load_row(3));
      const auto high_even = hn::InterleaveUpper(d4, load_row(0), load_row(2));
      const auto high_odd = hn::InterleaveUpper(d4, load_row(1), load_row(3));
      float* destination = output + j * output_stride + i;
      hn::StoreU(hn::InterleaveLower(d4, low_even, low_odd), d4, destination);
      hn::StoreU(hn::InterleaveUpper(d4, low_even, low_odd), d4, destination + output_stride);
      hn::StoreU(hn::InterleaveLower(d4, high_even, high_odd), d4, destination + 2 * output_stride);
      hn::StoreU(hn::InterleaveUpper(d4, high_even, high_odd), d4, destination + 3 * output_stride);
    }
  }
#endif
  for (; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) output[j * output_stride + i] = input[i * input_stride + j];
  }
}

/// Copies the panel of B that starts at column `first` to contiguous memory, padded with zeros.
void pack_panel(const RightOperand& b, Index depth, Index first, float* HWY_RESTRICT output) {
  const Index panel_width = get_panel_width();
  const Index cols = std::min(panel_width, b.cols - first);
  const float* HWY_RESTRICT input = b.data + first * b.col_stride;
  if (cols == panel_width && b.col_stride == 1) {
    for (Index k = 0; k < depth; ++k) {
      hn::StoreU(hn::LoadU(d, input + k * b.depth_stride), d, output + k * panel_width);
      hn::StoreU(hn::LoadU(d, input + k * b.depth_stride + get_lane_count()), d,
                 output + k * panel_width + get_lane_count());
    }
    return;
  }
  if (cols < panel_width) std::fill_n(output, depth * panel_width, 0.0F);
  if (b.depth_stride == 1) {
    transpose(input, cols, depth, b.col_stride, output, panel_width);
    return;
  }
  for (Index k = 0; k < depth; ++k) {
    for (Index j = 0; j < cols; ++j) output[k * panel_width + j] = input[k * b.depth_stride + j * b.col_stride];
  }
}

RightOperand pack_right_operand(const RightOperand& b, Index depth, float* buffer) {
  const Index panel_width = get_panel_width();
  for (Index first = 0; first < b.cols; first += panel_width) pack_panel(b, depth, first, buffer + first * depth);
  return {buffer, b.cols, panel_width, 1, true};
}

void multiply(const LeftOperand& a, const RightOperand& b, const ProductOutput& c) {
  thread_local AlignedVector<float> packed_panel;
  const Index panel_width = get_panel_width();
  for (Index first = 0; first < b.cols; first += panel_width) {
    const Index cols = std::min(panel_width, b.cols - first);
    const ProductOutput panel_output{c.data + first, c.stride, c.accumulates,
                                     c.bias != nullptr ? c.bias + first : nullptr, c.applies_relu};
    if (b.is_packed) {
      multiply_panel(a, b.data + first * a.depth, panel_width, cols, panel_output);
    } else if (b.col_stride == 1 && cols % get_lane_count() == 0 && (a.rows <= 2 * tile_rows || a.depth <= 64)) {
      multiply_panel(a, b.data + first, b.depth_stride, cols, panel_output);
    } else {
      // Packing avoids the conflict misses of a strided panel, which maps to few cache sets.
      packed_panel.resize(std::max<std::size_t>(packed_panel.size(), a.depth * panel_width));
      pack_panel(b, a.depth, first, packed_panel.data());
      multiply_panel(a, packed_panel.data(), panel_width, cols, panel_output);
    }
  }
}

Index get_segment_length() { return get_lane_count(); }

void accumulate_patches(const SparseTerms& terms, const PatchSegments& segments, const float* source, float* target) {
  const auto get_segments_from = [&](Index first) {
    return PatchSegments{segments.source_offsets + first, segments.target_offsets + first, 0};
  };
  Index first = 0;
  for (; first + 10 <= segments.count; first += 10)
    accumulate_segment_group(std::make_integer_sequence<Index, 10>(), terms, get_segments_from(first), source, target);
  for (; first + 5 <= segments.count; first += 5)
    accumulate_segment_group(std::make_integer_sequence<Index, 5>(), terms, get_segments_from(first), source, target);
  for (; first + 3 <= segments.count; first += 3)
    accumulate_segment_group(std::make_integer_sequence<Index, 3>(), terms, get_segments_from(first), source, target);
  for (; first < segments.count; ++first)
    accumulate_segment_group(std::make_integer_sequence<Index, 1>(), terms, get_segments_from(first), source, target);
}

}  // namespace posterium::nn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::nn::simd {

HWY_EXPORT(transpose);
HWY_EXPORT(pack_right_operand);
HWY_EXPORT(multiply);
HWY_EXPORT(get_segment_length);
HWY_EXPORT(accumulate_patches);

void transpose(const float* input, Index rows, Index cols, Index input_stride, float* output, Index output_stride) {
  HWY_DYNAMIC_DISPATCH(transpose)(input, rows, cols, input_stride, output, output_stride);
}

RightOperand pack_right_operand(const RightOperand& b, Index depth, float* buffer) {
  return HWY_DYNAMIC_DISPATCH(pack_right_operand)(b, depth, buffer);
}

void multiply(const LeftOperand& a, const RightOperand& b, const ProductOutput& c) {
  HWY_DYNAMIC_DISPATCH(multiply)(a, b, c);
}

Index get_segment_length() { return HWY_DYNAMIC_DISPATCH(get_segment_length)(); }

void accumulate_patches(const SparseTerms& terms, const PatchSegments& segments, const float* source, float* target) {
  HWY_DYNAMIC_DISPATCH(accumulate_patches)(terms, segments, source, target);
}

}  // namespace posterium::nn::simd
#endif
