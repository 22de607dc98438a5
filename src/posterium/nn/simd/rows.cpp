#include "posterium/nn/simd/rows.hpp"

#include <cmath>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/nn/simd/rows.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::nn::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, max_lane_count>;
using Vec = hn::Vec<Tag>;
constexpr Tag d;

HWY_INLINE Index get_lane_count() { return static_cast<Index>(hn::Lanes(d)); }

void axpy(float alpha, const float* x, float* y, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) y[i] += alpha * x[i];
}

void add_relu(const float* a, const float* b, float* y, Index count) {
  Index i = 0;
  for (; i + get_lane_count() <= count; i += get_lane_count())
    hn::StoreU(hn::Max(hn::Zero(d), hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i))), d, y + i);
  for (; i < count; ++i) y[i] = std::max(a[i] + b[i], 0.0F);
}

void backpropagate_relu_bias(const float* relu_output, float* gradient, Index rows, Index cols, float* bias_gradient) {
  for (Index row_offset = 0; row_offset < rows * cols; row_offset += cols) {
    float* row = gradient + row_offset;
    Index j = 0;
    for (; j + get_lane_count() <= cols; j += get_lane_count()) {
      Vec g = hn::LoadU(d, row + j);
      if (relu_output != nullptr) {
        g = hn::IfThenElseZero(hn::Gt(hn::LoadU(d, relu_output + row_offset + j), hn::Zero(d)), g);
        hn::StoreU(g, d, row + j);
      }
      if (bias_gradient != nullptr) hn::StoreU(hn::Add(g, hn::LoadU(d, bias_gradient + j)), d, bias_gradient + j);
    }
    for (; j < cols; ++j) {
      if (relu_output != nullptr && !(relu_output[row_offset + j] > 0)) row[j] = 0;
      if (bias_gradient != nullptr) bias_gradient[j] += row[j];
    }
  }
}

void update_argmax(const float* candidates, std::int32_t index, float* maxima, std::int32_t* argmax, Index count) {
  const hn::RebindToSigned<Tag> di;
  Index i = 0;
  for (; i + get_lane_count() <= count; i += get_lane_count()) {
    const Vec candidate = hn::LoadU(d, candidates + i);
    const auto is_larger = hn::Gt(candidate, hn::LoadU(d, maxima + i));
    hn::StoreU(hn::Max(hn::LoadU(d, maxima + i), candidate), d, maxima + i);
    hn::StoreU(hn::IfThenElse(hn::RebindMask(di, is_larger), hn::Set(di, index), hn::LoadU(di, argmax + i)), di,
               argmax + i);
  }
  for (; i < count; ++i) {
    if (candidates[i] > maxima[i]) std::tie(maxima[i], argmax[i]) = std::pair(candidates[i], index);
  }
}

/// The mean of a[j] · b[j], or of a[j] if b is null.
HWY_INLINE float compute_mean(const float* a, const float* b, Index count) {
  Vec sums = hn::Zero(d);
  Index j = 0;
  for (; j + get_lane_count() <= count; j += get_lane_count())
    sums = hn::MulAdd(hn::LoadU(d, a + j), b != nullptr ? hn::LoadU(d, b + j) : hn::Set(d, 1), sums);
  float sum = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; j < count; ++j) sum += a[j] * (b != nullptr ? b[j] : 1);
  return sum / static_cast<float>(count);
}

// Each pass covers 8 rows, so that their reductions overlap in the pipeline. `inverse_stds` first holds the means.
void add_layer_norm(const float* a, const float* b, const float* weight, const float* bias, Index rows, Index cols,
                    float* normalized, float* inverse_stds, float* y) {
  for (Index begin = 0; begin < rows; begin += 8) {
    const Index end = std::min(begin + 8, rows);
#pragma omp simd
    for (Index offset = begin * cols; offset < end * cols; ++offset) normalized[offset] = a[offset] + b[offset];
    for (Index i = begin; i < end; ++i) inverse_stds[i] = compute_mean(normalized + i * cols, nullptr, cols);
    for (Index i = begin; i < end; ++i) {
      float* x = normalized + i * cols;
      const float row_mean = inverse_stds[i];
#pragma omp simd
      for (Index j = 0; j < cols; ++j) x[j] -= row_mean;
      inverse_stds[i] = 1 / std::sqrt(compute_mean(x, x, cols) + 1e-5F);
    }
    for (Index i = begin; i < end; ++i) {
      const float inverse_std = inverse_stds[i];
#pragma omp simd
      for (Index j = 0; j < cols; ++j)
        y[i * cols + j] = (normalized[i * cols + j] *= inverse_std) * weight[j] + bias[j];
    }
  }
}

void backpropagate_layer_norm(const float* normalized, const float* inverse_stds, const float* weight, Index rows,
                              Index cols, float* gradient, float* weight_gradient, float* bias_gradient) {
  for (Index i = 0; i < rows; ++i) {
    const float* x = normalized + i * cols;
    float* g = gradient + i * cols;
#pragma omp simd
    for (Index j = 0; j < cols; ++j) {
      weight_gradient[j] += g[j] * x[j];
      bias_gradient[j] += g[j];
      g[j] *= weight[j];
    }
    const float mean_gradient = compute_mean(g, nullptr, cols);
    const float mean_product = compute_mean(g, x, cols);
    const float inverse_std = inverse_stds[i];
#pragma omp simd
    for (Index j = 0; j < cols; ++j) g[j] = (g[j] - mean_gradient - mean_product * x[j]) * inverse_std;
  }
}

void apply_column_softmax(float scale, float* x, Index rows, Index cols) {
  for (float* column = x; column < x + cols; column += get_lane_count()) {
    Vec maximum = hn::LoadU(d, column);
    for (Index i = 1; i < rows; ++i) maximum = hn::Max(maximum, hn::LoadU(d, column + i * cols));
    Vec sum = hn::Zero(d);
    for (Index i = 0; i < rows; ++i) {
      const Vec exponent = hn::Mul(hn::Sub(hn::LoadU(d, column + i * cols), maximum), hn::Set(d, scale));
      // The lower bound avoids denormal numbers, which are slow.
      const Vec e = hn::Exp(d, hn::Max(exponent, hn::Set(d, -40)));
      hn::StoreU(e, d, column + i * cols);
      sum = hn::Add(sum, e);
    }
    const Vec inverse_sum = hn::Div(hn::Set(d, 1), sum);
    for (Index i = 0; i < rows; ++i)
      hn::StoreU(hn::Mul(hn::LoadU(d, column + i * cols), inverse_sum), d, column + i * cols);
  }
}

void backpropagate_column_softmax(float scale, const float* probabilities, float* gradient, Index rows, Index cols) {
  for (Index j = 0; j < cols; j += get_lane_count()) {
    Vec expected_gradient = hn::Zero(d);
    for (Index offset = j; offset < rows * cols; offset += cols)
      expected_gradient =
          hn::MulAdd(hn::LoadU(d, probabilities + offset), hn::LoadU(d, gradient + offset), expected_gradient);
    for (Index offset = j; offset < rows * cols; offset += cols) {
      const Vec centered = hn::Sub(hn::LoadU(d, gradient + offset), expected_gradient);
      hn::StoreU(hn::Mul(hn::Mul(centered, hn::LoadU(d, probabilities + offset)), hn::Set(d, scale)), d,
                 gradient + offset);
    }
  }
}

}  // namespace

const RowKernels* get_target_row_kernels() {
  static constexpr RowKernels kernels{axpy,
                                      add_relu,
                                      backpropagate_relu_bias,
                                      update_argmax,
                                      add_layer_norm,
                                      backpropagate_layer_norm,
                                      apply_column_softmax,
                                      backpropagate_column_softmax};
  return &kernels;
}

}  // namespace posterium::nn::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::nn::simd {

HWY_EXPORT(get_target_row_kernels);

const RowKernels& get_row_kernels() { return *HWY_DYNAMIC_DISPATCH(get_target_row_kernels)(); }

}  // namespace posterium::nn::simd
#endif
