#pragma once

#include <cmath>
#include <numbers>

/// The standard normal distribution.
namespace posterium::formulas {

inline const double log_two_pi = std::log(2 * std::numbers::pi);

inline double compute_normal_pdf(double z) { return std::exp(-0.5 * (z * z + log_two_pi)); }

inline double compute_normal_cdf(double z) { return 0.5 * std::erfc(-z / std::numbers::sqrt2); }

/// log Φ(z). For z ≤ −35, near the underflow of Φ, it uses the asymptote Φ(z) ≈ φ(z)/|z|.
inline double compute_normal_log_cdf(double z) {
  return z > -35 ? std::log(compute_normal_cdf(z)) : -0.5 * (z * z + log_two_pi) - std::log(-z);
}

/// The z for which the interval [−z, z] has probability `level`.
inline double compute_central_quantile(double level) {
  // log Φ is concave, so Newton's method converges from any starting point.
  const double log_tail_probability = std::log((1 - level) / 2);
  double z = 0;
  for (int iteration = 0; iteration < 20; ++iteration)
    z -= (compute_normal_log_cdf(z) - log_tail_probability) * compute_normal_cdf(z) / compute_normal_pdf(z);
  return -z;
}

}  // namespace posterium::formulas
