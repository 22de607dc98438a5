#pragma once

#include "posterium/linalg/dense.hpp"

/// Dense linear algebra on a few dozen rows, where BLAS call overhead would dominate. Compiled for every SIMD target.
namespace posterium::linalg::small {

/// The row padding, in doubles, that the blocked kernels require.
inline constexpr Index row_multiple = 8;

/// Overwrites `a`, the leading columns of a symmetric matrix, with those columns of its Cholesky factor. Returns false
/// if a pivot is not positive. The stride must be a multiple of `row_multiple`. The padding and the upper triangle are
/// overwritten.
[[nodiscard]] bool factorize_columns(MutableView a);
/// x = L⁻¹x
void solve_lower(View l, std::span<double> x);
/// x = L⁻ᵀx
void solve_lower_transposed(View l, std::span<double> x);
/// y += Σⱼ weights[j] · vectors[j]
void add_linear_combination(std::span<const double> weights, const double* const* vectors, std::span<double> y);
/// vectors[j] += weights[j] · x
void add_outer_product(std::span<const double> weights, std::span<const double> x, double* const* vectors);
/// y[j] = vectors[j] · x
void compute_dots(const double* const* vectors, std::span<const double> x, std::span<double> y);
/// C(i, j) −= vectors[i] · vectors[j] on the lower triangle and a few superdiagonals. Each vector has `length` entries.
void subtract_gram(const double* const* vectors, Index length, MutableView c);
/// y = Aᵀx
void multiply_transposed(View a, std::span<const double> x, std::span<double> y);
/// y += factor · x
void axpy(double factor, const double* x, std::span<double> y);

/// C += AB, where the row count of A is a small multiple of `row_multiple`. BLAS would spend as long packing B as
/// multiplying by it.
void add_product(View a, Operand b, MutableView c);
/// The same in single precision, for a multiple of 2 · `row_multiple` rows. `op` applies to `b`.
void add_product(MatrixSpan<const float> a, MatrixSpan<const float> b, Op op, MatrixSpan<float> c);

}  // namespace posterium::linalg::small
