#pragma once

#include "posterium/core/matrix.hpp"

namespace posterium::linalg {

/// A symmetric band matrix, or its lower Cholesky factor: entry (i, j) is zero if |i − j| > `bandwidth`. Rank-local.
class BandMatrix {
 public:
  BandMatrix(Index order, Index bandwidth)
      : bandwidth_(std::min(bandwidth, order - 1)), storage_(2 * bandwidth_ + 1, order) {}

  Index get_order() const { return storage_.cols(); }
  Index get_bandwidth() const { return bandwidth_; }
  /// Column `j`, from the diagonal to the last row within the band.
  std::span<double> get_lower_column(Index j) { return storage_.col(j).subspan(bandwidth_, get_column_length(j)); }
  std::span<const double> get_lower_column(Index j) const {
    return storage_.col(j).subspan(bandwidth_, get_column_length(j));
  }
  /// A block that lies entirely within the band. Only `compute_selected_inverse` fills the entries above the diagonal.
  View block(Range rows, Range cols) const {
    return View(storage_.data() + bandwidth_, get_order(), get_order(), 2 * bandwidth_).block(rows, cols);
  }

  /// A = LLᵀ in place; false if A is not positive definite.
  [[nodiscard]] bool factorize();
  /// AX, before `factorize`.
  Matrix multiply(View x) const;

  // These require `factorize`, and refer to A = LLᵀ.
  double compute_log_determinant() const;
  Matrix solve(View b) const;
  /// The entries of A⁻¹ within `bandwidth` of the diagonal (Takahashi, Fagan and Chen, 1973). `bandwidth` must be at
  /// least that of A.
  BandMatrix compute_selected_inverse(Index bandwidth) const;

 private:
  Index get_column_length(Index j) const { return std::min(bandwidth_ + 1, get_order() - j); }

  Index bandwidth_;
  Matrix storage_;
};

/// tr(AB). The bandwidth of `b` must be at least that of `a`.
double compute_product_trace(const BandMatrix& a, const BandMatrix& b);

}  // namespace posterium::linalg
