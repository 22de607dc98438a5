#pragma once

#include "posterium/gp/options.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::gp {

/// The mean function h(x)ᵀβ. The basis h is empty for a zero mean, 1 for a constant mean, and 1 followed by the
/// standardized coordinates for a linear mean.
struct Trend {
  Mean kind = Mean::zero;
  Vector input_means{};         ///< Empty unless the mean is linear.
  Vector input_inverse_stds{};  ///< Zero for a constant coordinate.
  Matrix coefficients{};        ///< β, with a column for each target.

  /// Estimates β by ordinary least squares. `points` and `targets` hold this rank's rows. Collective.
  static Trend fit(const parallel::Communicator& comm, Mean kind, View points, View targets);

  Index get_basis_size() const { return kind == Mean::zero ? 0 : 1 + std::ssize(input_means); }
  Matrix compute_basis(View points) const;
  Matrix evaluate(View points) const;
  Matrix compute_residuals(View points, View targets) const;
};

}  // namespace posterium::gp
