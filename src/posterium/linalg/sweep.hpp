#pragma once

#include <optional>

#include "posterium/linalg/block_cyclic.hpp"

namespace posterium::linalg {

/// The solution of AX = B, with the quantities that a marginal likelihood needs.
struct SweepResult {
  Matrix solution;  ///< A⁻¹B
  Matrix gram;      ///< BᵀA⁻¹B
  double log_determinant = 0;
};

/// Replaces a positive definite A by −A⁻¹ in n³ flops, with the sweep operator. If A is not positive definite, it
/// returns nothing and leaves A undefined. Collective; `b` and the result are in host memory, replicated on every rank.
std::optional<SweepResult> invert_by_sweep(DistributedMatrix& a, View b);

}  // namespace posterium::linalg
