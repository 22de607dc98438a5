#include "posterium/stats/synthetic.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "posterium/core/random.hpp"
#include "posterium/core/threads.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/stats/synthetic.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::stats::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// out = Σₖ cos(2π x·wₖ), where wₖ is column k of `frequencies`. The frequency count must be a multiple of 4, and the
/// row count a multiple of 8. Each row's rounding is independent of the other rows.
void sum_fourier_features(View x, View frequencies, double* out) {
  const hn::CappedTag<double, 8> d;
  for (Index i = 0; i < x.rows(); i += static_cast<Index>(hn::Lanes(d))) {
    auto sum = hn::Zero(d);
    const auto add_cosine = [&](hn::Vec<decltype(d)> turns) HWY_ATTR {
      sum = hn::Add(sum, hn::Cos(d, hn::Mul(hn::Set(d, 2 * std::numbers::pi), hn::Sub(turns, hn::Round(turns)))));
    };
    for (Index k = 0; k < frequencies.cols(); k += 4) {
      auto turns0 = hn::Zero(d);
      auto turns1 = turns0;
      auto turns2 = turns0;
      auto turns3 = turns0;
      for (Index j = 0; j < x.cols(); ++j) {
        const auto input = hn::LoadU(d, &x(i, j));
        turns0 = hn::MulAdd(input, hn::Set(d, frequencies(j, k)), turns0);
        turns1 = hn::MulAdd(input, hn::Set(d, frequencies(j, k + 1)), turns1);
        turns2 = hn::MulAdd(input, hn::Set(d, frequencies(j, k + 2)), turns2);
        turns3 = hn::MulAdd(input, hn::Set(d, frequencies(j, k + 3)), turns3);
      }
      add_cosine(turns0);
      add_cosine(turns1);
      add_cosine(turns2);
      add_cosine(turns3);
    }
    hn::StoreU(sum, d, out + i);
  }
}

}  // namespace posterium::stats::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::stats {

HWY_EXPORT(sum_fourier_features);

Matrix SyntheticGenerator::generate_rows(Range range) const {
  constexpr Index feature_count = 128;
  constexpr Index batch_size = 24;
  const Random function_random(function_seed, RandomStream::synthetic_function);
  const Random point_random(seed, RandomStream::synthetic_inputs);
  // The last row holds the phases, which multiply a constant input of 1.
  Matrix frequencies = concatenate_rows(function_random.sample_normal_block({0, input_count}, {0, feature_count}),
                                        Matrix(1, feature_count));
  scale(frequencies, 1 / (2 * std::numbers::pi * lengthscale));
  for (Index k = 0; k < feature_count; ++k)
    frequencies(input_count, k) = function_random.sample_uniform(input_count, k);

  Matrix table(range.size(), input_count + 1);
  Matrix ones(batch_size, input_count + 1);
  fill(ones, 1);
  auto thread_inputs = make_per_thread(ones);
  parallel_for_chunks(range.size(), batch_size, [&](Range rows, int thread_index) {
    Matrix& x = thread_inputs[thread_index];
    const Index first_row = range.begin + rows.begin;
    for (Index j = 0; j < input_count; ++j) {
      for (Index i = 0; i < rows.size(); ++i)
        table(rows.begin + i, j) = x(i, j) = point_random.sample_uniform(first_row + i, j);
    }
    std::array<double, batch_size> sums{};
    HWY_DYNAMIC_DISPATCH(sum_fourier_features)(x, frequencies, sums.data());
    for (Index i = 0; i < rows.size(); ++i)
      table(rows.begin + i, input_count) =
          std::sqrt(2.0 / feature_count) * sums[i] +
          std::sqrt(noise_variance) * point_random.sample_normal(first_row + i, input_count);
  });
  return table;
}

}  // namespace posterium::stats
#endif
