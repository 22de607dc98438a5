#pragma once

#include "posterium/linalg/block_cyclic.hpp"

/// The Cholesky factorization of a block-cyclic matrix, and its solves. Every function is collective. Views and results
/// are in host memory, replicated on every rank.
namespace posterium::linalg {

/// A = LLᵀ in place. Returns false if A is not positive definite.
[[nodiscard]] bool factorize_cholesky(DistributedMatrix& a);
/// Returns log |LLᵀ|.
double compute_log_determinant(const DistributedMatrix& l);
/// Returns L⁻¹B or L⁻ᵀB, according to `op`.
Matrix solve_lower(Op op, const DistributedMatrix& l, View b);
/// B = BL⁻ᵀ, which whitens each row of B.
void whiten_rows(const DistributedMatrix& l, DistributedMatrix& b);
/// C −= BBᵀ, on the lower triangle.
void subtract_gram(const DistributedMatrix& b, DistributedMatrix& c);

}  // namespace posterium::linalg
