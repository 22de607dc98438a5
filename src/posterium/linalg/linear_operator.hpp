#pragma once

#include "posterium/core/matrix.hpp"

namespace posterium::linalg {

/// A matrix-free symmetric operator A, such as a covariance matrix or a preconditioner. The rows of its vectors are
/// distributed over the ranks.
class LinearOperator {
 public:
  virtual ~LinearOperator() = default;

  /// The local rows of AX, where `x` holds the local rows of X. Collective.
  virtual Matrix apply(View x) = 0;
};

}  // namespace posterium::linalg
