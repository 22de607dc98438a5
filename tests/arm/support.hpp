#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "posterium/core/matrix.hpp"

namespace posterium::arm_tests {

/// Seeded uniform values in [min, max). Each call continues the same stream.
template <class T = double>
std::vector<T> sample_values(Index count, double min = -1, double max = 1) {
  static std::mt19937_64 generator(1);  // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp)
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(std::uniform_real_distribution(min, max)(generator));
  return values;
}

inline Matrix sample_matrix(Index row_count, Index column_count, double min = -1, double max = 1) {
  return Matrix(View(sample_values(row_count * column_count, min, max).data(), row_count, column_count));
}

/// Σ compute_term(k) for k in [0, count), in double precision.
template <class Term>
double sum_terms(Index count, Term compute_term) {
  double sum = 0;
  for (Index k = 0; k < count; ++k) sum += compute_term(k);
  return sum;
}

/// Compares each actual(i, j) with expected = compute_expected(i, j), within tolerance · (1 + |expected|).
template <class Expected>
testing::AssertionResult compare_matrix(View actual, double tolerance, Expected compute_expected) {
  if (actual.empty()) return testing::AssertionFailure() << "actual is empty";
  for (Index j = 0; j < actual.cols(); ++j) {
    for (Index i = 0; i < actual.rows(); ++i) {
      const double expected = compute_expected(i, j);
      if (!(std::abs(actual(i, j) - expected) <= tolerance * (1 + std::abs(expected))))
        return testing::AssertionFailure() << "(" << i << ", " << j << ") is " << actual(i, j) << ", not " << expected;
    }
  }
  return testing::AssertionSuccess();
}

/// Compares each actual[i] with compute_expected(i).
template <class T, class Expected>
testing::AssertionResult compare_vector(const std::vector<T>& actual, double tolerance, Expected compute_expected) {
  const Vector values(actual.begin(), actual.end());
  return compare_matrix(as_column(values), tolerance, [&](Index i, Index) { return compute_expected(i); });
}

}  // namespace posterium::arm_tests
