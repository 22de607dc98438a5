#pragma once

#include "library/support.hpp"
#include "posterium/nn/tape.hpp"

namespace posterium::tests {

/// Compares the tape's gradient with finite differences for every weight. `compute_loss` runs the forward pass and
/// seeds the output gradients. The tolerance is 1% of each entry, plus an absolute term for single-precision rounding.
inline testing::AssertionResult check_gradient(std::vector<float> weights,
                                               const std::function<double(nn::Tape&)>& compute_loss) {
  nn::Tape tape;
  std::vector<float> gradient(weights.size());
  tape.begin_pass(weights.data(), gradient.data());
  compute_loss(tape);
  tape.backward();

  const Vector entries(gradient.begin(), gradient.end());
  const double max_magnitude = compute_max_difference(as_column(entries), Matrix(std::ssize(entries), 1));
  if (!(max_magnitude > 0)) return testing::AssertionFailure() << "the gradient is empty, zero or not finite";

  const auto evaluate_with = [&](std::size_t index, float value) {
    const float original = std::exchange(weights[index], value);
    tape.begin_pass(weights.data());
    const double result = compute_loss(tape);
    weights[index] = original;
    return result;
  };
  const double center_loss = evaluate_with(0, weights[0]);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double tolerance = 0.01 * std::abs(entries[i]) + 1e-4 * max_magnitude;
    double error = HUGE_VAL;
    // A longer step has less rounding error, and a shorter one crosses fewer kinks.
    for (const float step : {1e-3F, 4e-3F, 1.6e-2F, 6.4e-2F, 2.5e-4F, 2e-3F, 8e-3F, 3.2e-2F, 5e-4F}) {
      if (error <= tolerance) break;
      // Near a kink, only one of the one-sided differences is accurate.
      const double forward = (evaluate_with(i, weights[i] + step) - center_loss) / step;
      const double backward = (center_loss - evaluate_with(i, weights[i] - step)) / step;
      for (const double slope : {(forward + backward) / 2, forward, backward})
        error = std::min(error, std::abs(slope - entries[i]));
    }
    if (error > tolerance) {
      return testing::AssertionFailure() << "weight " << i << " has gradient " << entries[i] << ", with error " << error
                                         << " and tolerance " << tolerance;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace posterium::tests
