#include "posterium/linalg/small.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "posterium/core/aligned.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/linalg/small.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::linalg::small::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::CappedTag<double, 4> d;

HWY_INLINE Index get_lane_count() { return static_cast<Index>(hn::Lanes(d)); }

/// y += Σⱼ get_weight(j) · get_vector(j) on four registers of entries. Independent accumulators hide the FMA latency.
template <class WeightGetter, class VectorGetter>
HWY_INLINE void accumulate_combination(Index count, WeightGetter get_weight, VectorGetter get_vector, double* y) {
  auto y0 = hn::LoadU(d, y);
  auto y1 = hn::LoadU(d, y + get_lane_count());
  auto y2 = hn::LoadU(d, y + 2 * get_lane_count());
  auto y3 = hn::LoadU(d, y + 3 * get_lane_count());
  for (Index j = 0; j < count; ++j) {
    const auto w = hn::Set(d, get_weight(j));
    const double* x = get_vector(j);
    y0 = hn::MulAdd(w, hn::LoadU(d, x), y0);
    y1 = hn::MulAdd(w, hn::LoadU(d, x + get_lane_count()), y1);
    y2 = hn::MulAdd(w, hn::LoadU(d, x + 2 * get_lane_count()), y2);
    y3 = hn::MulAdd(w, hn::LoadU(d, x + 3 * get_lane_count()), y3);
  }
  hn::StoreU(y0, d, y);
  hn::StoreU(y1, d, y + get_lane_count());
  hn::StoreU(y2, d, y + 2 * get_lane_count());
  hn::StoreU(y3, d, y + 3 * get_lane_count());
}

HWY_INLINE double compute_dot(const double* a, const double* b, Index length) {
  auto sums = hn::Zero(d);
  auto odd_sums = sums;
  Index i = 0;
  for (; i + 2 * get_lane_count() <= length; i += 2 * get_lane_count()) {
    sums = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sums);
    odd_sums = hn::MulAdd(hn::LoadU(d, a + i + get_lane_count()), hn::LoadU(d, b + i + get_lane_count()), odd_sums);
  }
  for (; i + get_lane_count() <= length; i += get_lane_count())
    sums = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sums);
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sums, odd_sums)));
  for (; i < length; ++i) sum += a[i] * b[i];
  return sum;
}

void axpy(double factor, const double* x, std::span<double> y) {
#pragma omp simd
  for (std::size_t i = 0; i < y.size(); ++i) y[i] += factor * x[i];
}

void solve_lower(View l, std::span<double> x) {
  for (Index j = 0; j < std::ssize(x); ++j) {
    x[j] *= 1 / l(j, j);
    axpy(-x[j], &l(j, j) + 1, x.subspan(j + 1));
  }
}

void solve_lower_transposed(View l, std::span<double> x) {
  for (Index j = std::ssize(x) - 1; j >= 0; --j) {
    x[j] = (x[j] - compute_dot(&l(j, j) + 1, &x[j] + 1, std::ssize(x) - j - 1)) * (1 / l(j, j));
  }
}

void add_linear_combination(std::span<const double> weights, const double* const* vectors, std::span<double> y) {
  const Index count = std::ssize(weights);
  Index i = 0;
  for (; i + 4 * get_lane_count() <= std::ssize(y); i += 4 * get_lane_count()) {
    accumulate_combination(count, [&](Index j) { return weights[j]; }, [&](Index j) { return vectors[j] + i; }, &y[i]);
  }
  for (; i + get_lane_count() <= std::ssize(y); i += get_lane_count()) {
    auto sum = hn::LoadU(d, &y[i]);
    for (Index j = 0; j < count; ++j) sum = hn::MulAdd(hn::Set(d, weights[j]), hn::LoadU(d, vectors[j] + i), sum);
    hn::StoreU(sum, d, &y[i]);
  }
  for (; i < std::ssize(y); ++i) {
    double sum = y[i];
    for (Index j = 0; j < count; ++j) sum += weights[j] * vectors[j][i];
    y[i] = sum;
  }
}

void multiply_transposed(View a, std::span<const double> x, std::span<double> y) {
  for (Index j = 0; j < a.cols(); ++j) y[j] = compute_dot(a.col(j).data(), x.data(), a.rows());
}

void compute_dots(const double* const* vectors, std::span<const double> x, std::span<double> y) {
  for (std::size_t j = 0; j < y.size(); ++j) y[j] = compute_dot(vectors[j], x.data(), std::ssize(x));
}

// SVE vectors have no size and cannot be array elements, so blocks of accumulators are parameter packs.

/// Sets totals[i + 4j] = left[i] · right[j] over the full SIMD vectors within `length`, and returns their entry count.
template <Index... K>
HWY_INLINE Index accumulate_gram_block(const double* const* left, const double* const* right, Index length,
                                       double* totals, auto... sums) {
  constexpr hn::ScalableTag<double> d;
  const auto lane_count = static_cast<Index>(hn::Lanes(d));
  Index k = 0;
  for (; k + lane_count <= length; k += lane_count) {
    const auto y0 = hn::LoadU(d, right[0] + k);
    const auto y1 = hn::LoadU(d, right[1] + k);
    const auto y2 = hn::LoadU(d, right[2] + k);
    ((sums = hn::MulAdd(hn::LoadU(d, left[K / 3] + k), K % 3 == 0 ? y0 : K % 3 == 1 ? y1 : y2, sums)), ...);
  }
  ((totals[K / 3 + K % 3 * 4] = hn::GetLane(hn::SumOfLanes(d, sums))), ...);
  return k;
}

/// Updates the 4 × 3 block of C at (`row`, `col`). Its 12 dot products stay in registers, so the vectors need no
/// transposition. Blocks at the edge repeat the last vector.
template <Index... K>
HWY_INLINE void subtract_gram_block(std::integer_sequence<Index, K...>, const double* const* vectors, Index length,
                                    Index row, Index col, MutableView c) {
  constexpr hn::ScalableTag<double> d;
  std::array<const double*, 4> left{};
  std::array<const double*, 3> right{};
  for (Index i = 0; i < 4; ++i) left[i] = vectors[std::min(row + i, c.rows() - 1)];
  for (Index j = 0; j < 3; ++j) right[j] = vectors[std::min(col + j, c.rows() - 1)];
  std::array<double, 12> totals{};
  Index k = accumulate_gram_block<K...>(left.data(), right.data(), length, totals.data(),
                                        (static_cast<void>(K), hn::Zero(d))...);
  for (; k < length; ++k) {
    for (Index e = 0; e < 12; ++e) totals[e] += left[e % 4][k] * right[e / 4][k];
  }
  for (Index j = 0; j < std::min<Index>(3, c.cols() - col); ++j) {
    for (Index i = 0; i < std::min<Index>(4, c.rows() - row); ++i) c(row + i, col + j) -= totals[i + 4 * j];
  }
}

void subtract_gram(const double* const* vectors, Index length, MutableView c) {
  constexpr Index max_segment_length = 320;
  constexpr Index row_block_size = 96;
  constexpr Index line_length = cache_line_bytes / sizeof(double);
  thread_local AlignedVector<double> aligned_copies;
  thread_local std::vector<const double*> segments;
  aligned_copies.resize(std::max<std::size_t>(aligned_copies.size(), c.rows() * (max_segment_length + line_length)));
  segments.resize(c.rows());
  for (Index k = 0; k < length; k += max_segment_length) {
    const Index segment_length = std::min(max_segment_length, length - k);
    // Each segment is read many times, so an unaligned one is first copied to aligned storage.
    for (Index i = 0; i < c.rows(); ++i) {
      segments[i] = vectors[i] + k;
      if (reinterpret_cast<std::uintptr_t>(segments[i]) % cache_line_bytes != 0)
        segments[i] =
            std::copy_n(segments[i], segment_length, &aligned_copies[i * (max_segment_length + line_length)]) -
            segment_length;
    }
    for (Index row_begin = 0; row_begin < c.rows(); row_begin += row_block_size) {
      const Index row_end = std::min(row_begin + row_block_size, c.rows());
      for (Index j = 0; j < row_end; j += 3) {
        for (Index i = std::max(row_begin, j / 4 * 4); i < row_end; i += 4)
          subtract_gram_block(std::make_integer_sequence<Index, 12>(), segments.data(), segment_length, i, j, c);
      }
    }
  }
}

void add_outer_product(std::span<const double> weights, std::span<const double> x, double* const* vectors) {
  for (std::size_t j = 0; j < weights.size(); ++j) axpy(weights[j], x.data(), {vectors[j], x.size()});
}

template <class T>
using BlockTag = hn::CappedTag<T, 4 * row_multiple / sizeof(T)>;

/// Accumulator K holds column K / 2 and vector K % 2 of the rows of C that start at row i.
template <bool Subtracts, Index... K, class T>
HWY_INLINE void accumulate_block(MatrixSpan<const T> a, const T* b, Index row_stride, Index col_stride, MatrixSpan<T> c,
                                 Index i, auto... sums) {
  constexpr BlockTag<T> d;
  const auto lane_count = static_cast<Index>(hn::Lanes(d));
  for (Index k = 0; k < a.cols(); ++k) {
    const auto top = hn::LoadU(d, &a(i, k));
    const auto bottom = hn::LoadU(d, &a(i + lane_count, k));
    if constexpr (Subtracts) {
      ((sums = hn::NegMulAdd(K % 2 == 0 ? top : bottom, hn::Set(d, b[k * row_stride + K / 2 * col_stride]), sums)),
       ...);
    } else {
      ((sums = hn::MulAdd(K % 2 == 0 ? top : bottom, hn::Set(d, b[k * row_stride + K / 2 * col_stride]), sums)), ...);
    }
  }
  (hn::StoreU(sums, d, &c(i + K % 2 * lane_count, K / 2)), ...);
}

template <bool Subtracts, Index... K, class T>
HWY_INLINE void accumulate_row_blocks(std::integer_sequence<Index, K...>, MatrixSpan<const T> a, const T* b,
                                      Index row_stride, Index col_stride, MatrixSpan<T> c) {
  constexpr BlockTag<T> d;
  const auto lane_count = static_cast<Index>(hn::Lanes(d));
  for (Index i = 0; i < a.rows(); i += 2 * lane_count)
    accumulate_block<Subtracts, K...>(a, b, row_stride, col_stride, c, i,
                                      hn::LoadU(d, &c(i + K % 2 * lane_count, K / 2))...);
}

/// C ± AB for `Width` columns of C, with a block of two SIMD vectors per column in registers. Entry (k, j) of B is b[k
/// · row_stride + j · col_stride].
template <Index Width, bool Subtracts = false, class T>
HWY_INLINE void add_block(MatrixSpan<const T> a, const T* b, Index row_stride, Index col_stride, MatrixSpan<T> c) {
  accumulate_row_blocks<Subtracts>(std::make_integer_sequence<Index, 2 * Width>(), a, b, row_stride, col_stride, c);
}

template <class T>
HWY_INLINE void add_blocks(MatrixSpan<const T> a, MatrixSpan<const T> b, Op op, MatrixSpan<T> c) {
  const Index row_stride = op == Op::no_transpose ? 1 : b.stride();
  const Index col_stride = op == Op::no_transpose ? b.stride() : 1;
  Index j = 0;
  for (; j + 6 <= c.cols(); j += 6)
    add_block<6>(a, b.data() + j * col_stride, row_stride, col_stride, c.col_block({j, j + 6}));
  for (; j < c.cols(); ++j) add_block<1>(a, b.data() + j * col_stride, row_stride, col_stride, c.col_block({j, j + 1}));
}

// Left-looking Cholesky factorization: each panel of 4 columns is updated from all earlier columns, then factorized.
bool factorize_columns(MutableView a) {
  constexpr Index panel_width = 4;
  for (Index panel_begin = 0; panel_begin < a.cols(); panel_begin += panel_width) {
    const Index panel_end = std::min(panel_begin + panel_width, a.cols());
    const MutableView trailing_rows =
        a.row_block({panel_begin / row_multiple * row_multiple, round_up(a.rows(), row_multiple)});
    const View factored_columns = trailing_rows.col_block({0, panel_begin});
    if (panel_end - panel_begin == panel_width) {
      add_block<panel_width, true>(factored_columns, &a(panel_begin, 0), a.stride(), 1,
                                   trailing_rows.col_block({panel_begin, panel_end}));
    } else {
      for (Index j = panel_begin; j < panel_end; ++j)
        add_block<1, true>(factored_columns, &a(j, 0), a.stride(), 1, trailing_rows.col_block({j, j + 1}));
    }
    for (Index j = panel_begin; j < panel_end; ++j) {
      double pivot = a(j, j);
      for (Index p = panel_begin; p < j; ++p) pivot -= a(j, p) * a(j, p);
      if (!(pivot > 0)) return false;
      const double diagonal = std::sqrt(pivot);
      const auto inverse_diagonal = hn::Set(d, 1 / diagonal);
      for (Index i = panel_begin; i < a.rows(); i += get_lane_count()) {
        auto x = hn::LoadU(d, &a(i, j));
        for (Index p = panel_begin; p < j; ++p) x = hn::NegMulAdd(hn::Set(d, a(j, p)), hn::LoadU(d, &a(i, p)), x);
        hn::StoreU(hn::Mul(inverse_diagonal, x), d, &a(i, j));
      }
      a(j, j) = diagonal;
    }
  }
  return true;
}

void add_product(View a, Operand b, MutableView c) { add_blocks(a, b.view, b.op, c); }

void add_float_product(MatrixSpan<const float> a, MatrixSpan<const float> b, Op op, MatrixSpan<float> c) {
  add_blocks(a, b, op, c);
}

}  // namespace posterium::linalg::small::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::linalg::small {

HWY_EXPORT(factorize_columns);
HWY_EXPORT(solve_lower);
HWY_EXPORT(solve_lower_transposed);
HWY_EXPORT(add_linear_combination);
HWY_EXPORT(multiply_transposed);
HWY_EXPORT(axpy);
HWY_EXPORT(add_float_product);
HWY_EXPORT(add_outer_product);
HWY_EXPORT(compute_dots);
HWY_EXPORT(subtract_gram);
HWY_EXPORT(add_product);

bool factorize_columns(MutableView a) {
  constexpr Index max_simd_col_count = 256;
  if (a.cols() <= max_simd_col_count) return HWY_DYNAMIC_DISPATCH(factorize_columns)(a);
  const MutableView diagonal_block = a.row_block({0, a.cols()});
  if (!factorize_cholesky(diagonal_block)) return false;
  solve_triangular(Side::right, transpose(diagonal_block), a.row_block({a.cols(), a.rows()}));
  return true;
}

void solve_lower(View l, std::span<double> x) { HWY_DYNAMIC_DISPATCH(solve_lower)(l, x); }

void solve_lower_transposed(View l, std::span<double> x) { HWY_DYNAMIC_DISPATCH(solve_lower_transposed)(l, x); }

void add_linear_combination(std::span<const double> weights, const double* const* vectors, std::span<double> y) {
  HWY_DYNAMIC_DISPATCH(add_linear_combination)(weights, vectors, y);
}

void multiply_transposed(View a, std::span<const double> x, std::span<double> y) {
  HWY_DYNAMIC_DISPATCH(multiply_transposed)(a, x, y);
}

void axpy(double factor, const double* x, std::span<double> y) { HWY_DYNAMIC_DISPATCH(axpy)(factor, x, y); }

void add_outer_product(std::span<const double> weights, std::span<const double> x, double* const* vectors) {
  HWY_DYNAMIC_DISPATCH(add_outer_product)(weights, x, vectors);
}

void compute_dots(const double* const* vectors, std::span<const double> x, std::span<double> y) {
  HWY_DYNAMIC_DISPATCH(compute_dots)(vectors, x, y);
}

void subtract_gram(const double* const* vectors, Index length, MutableView c) {
  HWY_DYNAMIC_DISPATCH(subtract_gram)(vectors, length, c);
}

void add_product(MatrixSpan<const float> a, MatrixSpan<const float> b, Op op, MatrixSpan<float> c) {
  HWY_DYNAMIC_DISPATCH(add_float_product)(a, b, op, c);
}

void add_product(View a, Operand b, MutableView c) { HWY_DYNAMIC_DISPATCH(add_product)(a, b, c); }

}  // namespace posterium::linalg::small
#endif
