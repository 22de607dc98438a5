#include <numbers>

#include "posterium/core/counter_rng.hpp"
#include "posterium/nn/simd/rows.hpp"
#include "posterium/nn/simd/update.hpp"
#include "support.hpp"

namespace posterium::arm_tests {
namespace {

namespace simd = nn::simd;
using Floats = std::vector<float>;

constexpr double tolerance = 2e-5;

Floats sample_floats(Index count, double min = -1, double max = 1) { return sample_values<float>(count, min, max); }

void check_product(Index row_count, Index depth, Index column_count, bool is_transposed) {
  const Floats a = sample_floats(row_count * depth);
  const Floats b = sample_floats(depth * column_count);
  const Floats bias = sample_floats(column_count);
  const simd::LeftOperand left{a.data(), row_count, depth, depth};
  const simd::RightOperand right{b.data(), column_count, is_transposed ? 1 : column_count, is_transposed ? depth : 1};
  const auto compute_entry = [&](Index index) {
    return sum_terms(depth, [&](Index k) {
      return a[index / column_count * depth + k] * b[k * right.depth_stride + index % column_count * right.col_stride];
    });
  };
  Floats c(row_count * column_count);
  simd::multiply(left, right, {c.data(), column_count});
  EXPECT_TRUE(compare_vector(c, tolerance, compute_entry));

  Floats buffer(simd::get_packed_size(depth, column_count));
  simd::multiply(left, simd::pack_right_operand(right, depth, buffer.data()),
                 {c.data(), column_count, true, bias.data(), true});
  EXPECT_TRUE(compare_vector(c, tolerance,
                             [&](Index i) { return std::max(0.0, 2 * compute_entry(i) + bias[i % column_count]); }));
}

TEST(NetworkProducts, MultiplyMatchesReference) {
  for (const Index row_count : {1, 2, 3, 4, 11, 18}) {
    for (const Index column_count : {3, 16, 37}) {
      SCOPED_TRACE(testing::Message() << row_count << " x " << column_count);
      check_product(row_count, 9, column_count, false);
      check_product(row_count, 9, column_count, true);
    }
  }
}

TEST(NetworkProducts, TransposeMatchesReference) {
  const Floats input = sample_floats(Index{9} * 14);
  Floats output(input.size());
  simd::transpose(input.data(), 9, 14, 14, output.data(), 9);
  EXPECT_TRUE(compare_vector(output, 0, [&](Index i) { return input[i % 9 * 14 + i / 9]; }));
}

TEST(NetworkProducts, PatchAccumulationMatchesReference) {
  constexpr Index segment_count = 19;
  const Index segment_length = simd::get_segment_length();
  const Floats source = sample_floats(segment_count * segment_length + 5);
  const Floats factors = sample_floats(3);
  const std::vector<std::int32_t> offsets{0, 2, 5};
  std::vector<std::int32_t> segment_offsets(segment_count);
  for (Index i = 0; i < segment_count; ++i) segment_offsets[i] = static_cast<std::int32_t>(i * segment_length);
  Floats target(segment_count * segment_length, 1);
  simd::accumulate_patches({factors.data(), offsets.data(), 3},
                           {segment_offsets.data(), segment_offsets.data(), segment_count}, source.data(),
                           target.data());
  EXPECT_TRUE(compare_vector(target, tolerance, [&](Index i) {
    return 1 + sum_terms(3, [&](Index t) { return factors[t] * source[i + offsets[t]]; });
  }));
}

TEST(NetworkRows, ElementwiseOperationsMatchReference) {
  constexpr Index column_count = 37;
  constexpr Index count = 2 * column_count;
  const simd::RowKernels& kernels = simd::get_row_kernels();
  const Floats a = sample_floats(count);
  const Floats b = sample_floats(count);
  Floats y = b;
  kernels.axpy(3, a.data(), y.data(), count);
  EXPECT_TRUE(compare_vector(y, tolerance, [&](Index i) { return b[i] + 3 * a[i]; }));
  kernels.add_relu(a.data(), b.data(), y.data(), count);
  EXPECT_TRUE(compare_vector(y, 0, [&](Index i) { return std::max(a[i] + b[i], 0.0F); }));

  y = b;
  Floats sums(column_count, 1);
  kernels.backpropagate_relu_bias(a.data(), y.data(), 2, column_count, sums.data());
  EXPECT_TRUE(compare_vector(y, 0, [&](Index i) { return a[i] > 0 ? b[i] : 0; }));
  EXPECT_TRUE(compare_vector(sums, tolerance, [&](Index j) { return 1 + y[j] + y[j + column_count]; }));

  y = b;
  std::vector<std::int32_t> argmax(count, 1);
  kernels.update_argmax(a.data(), 7, y.data(), argmax.data(), count);
  EXPECT_TRUE(compare_vector(y, 0, [&](Index i) { return std::max(a[i], b[i]); }));
  EXPECT_TRUE(compare_vector(argmax, 0, [&](Index i) { return a[i] > b[i] ? 7 : 1; }));
}

TEST(NetworkRows, LayerNormalizationMatchesReference) {
  constexpr Index count = 37;
  const Floats a = sample_floats(count);
  const Floats b = sample_floats(count);
  const Floats weight = sample_floats(count);
  const Floats bias = sample_floats(count);
  const double mean = sum_terms(count, [&](Index j) { return a[j] + b[j]; }) / count;
  const double standard_deviation =
      std::sqrt(sum_terms(count, [&](Index j) { return std::pow(a[j] + b[j] - mean, 2); }) / count + 1e-5);
  Floats x(count);
  Floats y(count);
  float inverse_std = 0;
  simd::get_row_kernels().add_layer_norm(a.data(), b.data(), weight.data(), bias.data(), 1, count, x.data(),
                                         &inverse_std, y.data());
  EXPECT_TRUE(compare_vector(y, tolerance,
                             [&](Index j) { return (a[j] + b[j] - mean) / standard_deviation * weight[j] + bias[j]; }));

  const Floats upstream = sample_floats(count);
  Floats gradient = upstream;
  Floats weight_gradient(count);
  Floats bias_gradient(count);
  simd::get_row_kernels().backpropagate_layer_norm(x.data(), &inverse_std, weight.data(), 1, count, gradient.data(),
                                                   weight_gradient.data(), bias_gradient.data());
  EXPECT_EQ(bias_gradient, upstream);
  EXPECT_TRUE(compare_vector(weight_gradient, tolerance, [&](Index j) { return upstream[j] * x[j]; }));
  EXPECT_TRUE(compare_vector(gradient, tolerance, [&](Index j) {
    return sum_terms(count, [&](Index k) {
      return upstream[k] * weight[k] * ((j == k ? 1 : 0) - (1.0 + x[j] * x[k]) / count) / standard_deviation;
    });
  }));
}

TEST(NetworkRows, SoftmaxMatchesReference) {
  constexpr Index row_count = 5;
  const Index column_count = 3 * simd::get_segment_length();
  const auto sum_column = [&](Index index, auto term) {
    return sum_terms(row_count, [&](Index row) { return term(row * column_count + index % column_count); });
  };
  const Floats logits = sample_floats(row_count * column_count);
  Floats p = logits;
  simd::get_row_kernels().apply_column_softmax(2, p.data(), row_count, column_count);
  const auto compute_weight = [&](Index i) { return std::exp(2.0 * logits[i]); };
  EXPECT_TRUE(compare_vector(p, tolerance, [&](Index i) { return compute_weight(i) / sum_column(i, compute_weight); }));

  const Floats upstream = sample_floats(row_count * column_count);
  Floats gradient = upstream;
  simd::get_row_kernels().backpropagate_column_softmax(2, p.data(), gradient.data(), row_count, column_count);
  EXPECT_TRUE(compare_vector(gradient, tolerance, [&](Index i) {
    return 2 * p[i] * (upstream[i] - sum_column(i, [&](Index k) { return p[k] * upstream[k]; }));
  }));
}

constexpr Index parameter_count = 2 * simd::block_size;

TEST(NetworkUpdates, NormalsMatchBoxMuller) {
  constexpr std::uint64_t key = 11;
  Floats values(parameter_count);
  simd::generate_normals(key, simd::block_size, parameter_count, values.data());
  EXPECT_TRUE(compare_vector(values, tolerance, [&](Index i) {
    const auto [radial, angular] = generate_threefry(static_cast<std::uint32_t>(1 + i / simd::block_size),
                                                     static_cast<std::uint32_t>(i % simd::max_lane_count), key);
    const double angle = static_cast<std::int32_t>(angular) * 0x1p-31 * std::numbers::pi;
    return std::sqrt(-2 * std::log(((radial >> 9) + 0.5) * 0x1p-23)) *
           (i % simd::block_size < simd::max_lane_count ? std::cos(angle) : std::sin(angle));
  }));
}

TEST(NetworkUpdates, AdamMatchesReference) {
  const Floats gradient = sample_floats(parameter_count);
  Floats first_moment(parameter_count, 0.5F);
  Floats second_moment(parameter_count, 0.25F);
  Floats x(parameter_count, 1);
  simd::apply_adam({0.5F, 0.125F}, gradient.data(), first_moment.data(), second_moment.data(), x.data(),
                   parameter_count);
  EXPECT_TRUE(compare_vector(first_moment, 1e-6, [&](Index i) { return 0.9 * 0.5 + 0.1 * gradient[i]; }));
  EXPECT_TRUE(
      compare_vector(second_moment, 1e-6, [&](Index i) { return 0.999 * 0.25 + 0.001 * gradient[i] * gradient[i]; }));
  EXPECT_TRUE(compare_vector(
      x, 1e-6, [&](Index i) { return 1 - 0.5 * first_moment[i] / (std::sqrt(second_moment[i]) + 0.125); }));
}

TEST(NetworkUpdates, VariationalGradientMatchesReference) {
  const Floats rho = sample_floats(parameter_count);
  Floats sigma(parameter_count);
  Floats sigma_derivative(parameter_count);
  simd::compute_softplus(rho.data(), sigma.data(), sigma_derivative.data(), parameter_count);
  EXPECT_TRUE(compare_vector(sigma, tolerance, [&](Index i) { return std::log1p(std::exp(rho[i])); }));
  EXPECT_TRUE(compare_vector(sigma_derivative, tolerance, [&](Index i) { return 1 / (1 + std::exp(-rho[i])); }));

  const Floats mean = sample_floats(parameter_count);
  const Floats noise = sample_floats(parameter_count);
  const Floats likelihood_gradient = sample_floats(parameter_count);
  Floats mean_gradient;
  Floats rho_gradient;
  const auto compute_gradient = [&](simd::ScaleMixture prior, bool is_local) {
    mean_gradient = likelihood_gradient;
    rho_gradient.assign(parameter_count, 3);
    simd::backpropagate_variational({mean.data(), sigma.data(), sigma_derivative.data(), noise.data(),
                                     mean_gradient.data(), rho_gradient.data(), is_local},
                                    prior, 0.5F, parameter_count);
  };
  compute_gradient({2, 2, 0}, true);
  EXPECT_TRUE(compare_vector(mean_gradient, tolerance, [&](Index i) { return likelihood_gradient[i] + mean[i]; }));
  EXPECT_TRUE(compare_vector(rho_gradient, tolerance,
                             [&](Index i) { return (7 * sigma[i] - 0.5 / sigma[i]) * sigma_derivative[i]; }));

  compute_gradient({1, 4, 0.25F}, false);
  const auto compute_weight_gradient = [&](Index i) {
    const double w = mean[i] + sigma[i] * noise[i];
    const double first_density = std::exp(0.25 - w * w / 2);
    const double second_density = std::exp(-2 * w * w);
    return likelihood_gradient[i] + 0.5 * w * (first_density + 4 * second_density) / (first_density + second_density);
  };
  EXPECT_TRUE(compare_vector(mean_gradient, tolerance, compute_weight_gradient));
  EXPECT_TRUE(compare_vector(rho_gradient, tolerance, [&](Index i) {
    return (compute_weight_gradient(i) * noise[i] - 0.5 / sigma[i]) * sigma_derivative[i];
  }));
}

}  // namespace
}  // namespace posterium::arm_tests
