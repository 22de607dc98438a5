#include <numbers>

#include "posterium/formulas/scalar.hpp"
#include "posterium/kernels/network/simd.hpp"
#include "posterium/kernels/simd.hpp"
#include "support.hpp"

namespace posterium::arm_tests {
namespace {

namespace simd = kernels::simd;
namespace network = kernels::network_simd;
using std::numbers::pi;

constexpr Index row_count = 3 * simd::row_multiple;
constexpr double tolerance = 1e-12;

TEST(KernelTiles, PairwiseSumsMatchReference) {
  constexpr Index column_count = 7;
  constexpr Index feature_count = 37;
  const Matrix a = sample_matrix(row_count, feature_count);
  const Matrix b = sample_matrix(column_count, feature_count);
  const Matrix factor = sample_matrix(row_count, column_count);
  const Matrix weights = sample_matrix(row_count, column_count);
  const Vector w = sample_values(feature_count);
  for (const auto pairing : {kernels::Pairing::squared_distance, kernels::Pairing::inner_product}) {
    const auto compute_pair = [&](Index i, Index j, Index k) {
      return pairing == kernels::Pairing::inner_product ? a(i, k) * b(j, k) : std::pow(a(i, k) - b(j, k), 2);
    };
    Matrix tile(row_count, column_count);
    simd::compute_pairwise(pairing, a, b, w.data(), tile.data());
    EXPECT_TRUE(compare_matrix(tile, tolerance, [&](Index i, Index j) {
      return sum_terms(feature_count, [&](Index k) { return w[k] * w[k] * compute_pair(i, j, k); });
    }));
    Matrix row_sums(row_count, feature_count);
    simd::compute_row_sums(pairing, a, b, factor.data(), w.data(), row_sums);
    EXPECT_TRUE(compare_matrix(row_sums, tolerance, [&](Index i, Index k) {
      return sum_terms(column_count, [&](Index j) { return w[j] * factor(i, j) * compute_pair(i, j, k); });
    }));
    Matrix column_sums(column_count, feature_count);
    simd::compute_column_sums(pairing, a, b, factor.data(), weights, column_sums);
    EXPECT_TRUE(compare_matrix(column_sums, tolerance, [&](Index j, Index k) {
      return sum_terms(row_count, [&](Index i) { return weights(i, j) * factor(i, j) * compute_pair(i, j, k); });
    }));
  }
}

double evaluate_radial_kernel(std::string_view family, double alpha, double r2) {
  const double r = std::sqrt(r2);
  if (family == "matern12") return std::exp(-r);
  if (family == "matern32") return (1 + std::sqrt(3) * r) * std::exp(-std::sqrt(3) * r);
  if (family == "matern52") return (1 + std::sqrt(5) * r + 5 * r2 / 3) * std::exp(-std::sqrt(5) * r);
  return family == "rq" ? std::pow(1 + r2 / (2 * alpha), -alpha) : std::exp(-r2 / 2);
}

template <class... Families>
int find_family(formulas::FamilyList<Families...>, std::string_view name) {
  const std::array names{Families::family.name...};
  return static_cast<int>(std::ranges::find(names, name) - names.begin());
}

template <class Function>
double differentiate(Function function, double x) {
  constexpr double step = 1e-6;
  return (function(x + step) - function(x - step)) / (2 * step);
}

TEST(KernelTiles, RadialKernelsAndDerivativesMatchReference) {
  constexpr double variance = 1.5;
  constexpr double alpha = 0.7;
  Vector r2 = sample_values(row_count, 0.1, 9);
  r2.back() = 1e5;
  for (const char* family : {"rbf", "matern12", "matern32", "matern52", "rq"}) {
    SCOPED_TRACE(family);
    const auto evaluate_reference = [&](double x) { return variance * evaluate_radial_kernel(family, alpha, x); };
    Vector tile = r2;
    Vector derivative(row_count);
    simd::evaluate_family({find_family(formulas::scalar::KernelFamilies{}, family), variance, alpha}, tile,
                          derivative.data());
    EXPECT_TRUE(compare_vector(tile, tolerance, [&](Index i) { return evaluate_reference(r2[i]); }));
    EXPECT_TRUE(
        compare_vector(derivative, 1e-7, [&](Index i) { return -2 * differentiate(evaluate_reference, r2[i]); }));
  }
  const Vector factor = sample_values(row_count);
  Vector tile = r2;
  simd::differentiate_shape({find_family(formulas::scalar::KernelFamilies{}, "rq"), variance, alpha}, factor.data(),
                            tile);
  EXPECT_TRUE(compare_vector(tile, 1e-7, [&](Index i) {
    const auto evaluate_reference = [&](double x) { return std::log(evaluate_radial_kernel("rq", x, r2[i])); };
    return factor[i] * alpha * differentiate(evaluate_reference, alpha);
  }));
}

TEST(KernelTiles, ElementwiseOperationsMatchReference) {
  const Vector a = sample_values(row_count);
  const Vector b = sample_values(row_count);
  Vector result(row_count);
  simd::add(a.data(), b.data(), result);
  EXPECT_TRUE(compare_vector(result, 0, [&](Index i) { return a[i] + b[i]; }));
  simd::multiply(a.data(), b.data(), result);
  EXPECT_TRUE(compare_vector(result, 0, [&](Index i) { return a[i] * b[i]; }));

  const auto map_to_circle = [](const Vector& angles) {
    Matrix circle(row_count, 2);
    for (Index i = 0; i < row_count; ++i) {
      circle(i, 0) = std::cos(angles[i]);
      circle(i, 1) = std::sin(angles[i]);
    }
    return circle;
  };
  const Matrix factor = sample_matrix(row_count, row_count);
  Matrix tile = factor;
  simd::add_period_derivative(a, map_to_circle(a), b, map_to_circle(b), 3, factor.data(), tile.data());
  EXPECT_TRUE(compare_matrix(tile, tolerance, [&](Index i, Index j) {
    return factor(i, j) * (1 + 3 * (a[i] - b[j]) * std::sin(a[i] - b[j]));
  }));
}

/// E[φ(u)φ(v)] as a function of the covariance k, for the features that ActivationExpectation::compute_features
/// defines.
double compute_expectation(const network::NetworkLayer& layer, View a, View b, double k) {
  const double c = k * a(0, 0) * b(0, 0);
  const double product = a(0, 1) * b(0, 1);
  const double sine = std::sqrt(1 - c * c);
  switch (layer.form) {
    case network::ExpectationForm::rectifier:
      return layer.leak * k + std::pow(1 - layer.leak, 2) * product * (sine + (pi - std::acos(c)) * c) / (2 * pi);
    case network::ExpectationForm::erf: return 2 / pi * std::asin(c);
    case network::ExpectationForm::gelu:
      return k / 4 + (k * std::asin(c) + a(0, 0) * b(0, 0) * (c * c + product * sine * sine) / sine) / (2 * pi);
    case network::ExpectationForm::series:
      return sum_terms(a.cols() - 1,
                       [&](Index f) { return a(0, f + 1) * b(0, f + 1) * std::pow(c, layer.is_odd ? 2 * f + 1 : f); });
  }
  return NAN;
}

Matrix sample_features(network::ExpectationForm form, Index count) {
  Matrix features = sample_matrix(count, 5, 0.8, 1.5);
  for (Index i = 0; i < count; ++i)
    features(i, 0) =
        form == network::ExpectationForm::rectifier ? 1 / features(i, 1) : 1 / std::sqrt(features(i, 1) + 1);
  return features;
}

TEST(NetworkKernels, LayerRecursionMatchesReference) {
  using enum network::ExpectationForm;
  for (const network::NetworkLayer& layer : std::vector<network::NetworkLayer>{
           {rectifier, 2, 0.1, 0.2}, {erf, 2, 0.1}, {gelu, 2, 0.1}, {series, 2, 0.1}, {series, 2, 0.1, 0, true}}) {
    for (const Index b_row_count : {Index{1}, row_count}) {
      SCOPED_TRACE(static_cast<int>(layer.form));
      const Matrix a = sample_features(layer.form, row_count);
      const Matrix b = sample_features(layer.form, b_row_count);
      const Vector initial_kernel = sample_values(row_count, -0.6, 0.6);
      const Vector initial_tangent = sample_values(row_count);
      const auto evaluate_reference = [&](Index i, double k) {
        const Index j = i % b_row_count;
        return layer.bias +
               layer.weight * compute_expectation(layer, a.row_block({i, i + 1}), b.row_block({j, j + 1}), k);
      };
      Vector kernel = initial_kernel;
      Vector tangent = initial_tangent;
      network::advance_layer(layer, a, b, kernel.data(), tangent.data());
      EXPECT_TRUE(compare_vector(kernel, tolerance, [&](Index i) { return evaluate_reference(i, initial_kernel[i]); }));
      // Price's theorem: E[φ′φ′] is the derivative of E[φφ] with respect to the covariance.
      EXPECT_TRUE(compare_vector(tangent, 1e-7, [&](Index i) {
        return kernel[i] + initial_tangent[i] *
                               differentiate([&](double k) { return evaluate_reference(i, k); }, initial_kernel[i]);
      }));
    }
  }
}

TEST(NetworkKernels, BoxFilterMatchesReference) {
  constexpr Index width = 6;
  constexpr Index margin = width + 1;
  Matrix edges(row_count, 3);
  Vector input(row_count + 2 * margin);
  const Vector pixels = sample_values(row_count);
  for (Index i = 0; i < row_count; ++i) {
    input[margin + i] = pixels[i];
    edges(i, 0) = i % width == 0 ? 0 : 1;
    edges(i, 1) = i % width == width - 1 ? 0 : 1;
    edges(i, 2) = 1;
  }
  Vector workspace(input.size());
  Vector output(row_count);
  network::apply_box_filter(edges, width, 0.5, &input[margin], &workspace[margin], output.data());
  EXPECT_TRUE(compare_vector(output, tolerance, [&](Index i) {
    return 0.5 + sum_terms(row_count, [&](Index j) {
             return std::abs(i / width - j / width) <= 1 && std::abs(i % width - j % width) <= 1 ? pixels[j] / 9 : 0;
           });
  }));
}

TEST(NetworkKernels, AngleTransformMatchesReference) {
  const Vector c = sample_values(row_count);
  Vector angles = c;
  network::to_angles(angles);
  EXPECT_TRUE(compare_vector(angles, tolerance, [&](Index i) { return std::sqrt(1 - c[i]) - std::sqrt(1 + c[i]); }));
}

}  // namespace
}  // namespace posterium::arm_tests
