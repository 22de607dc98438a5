#pragma once

#include <string>

#include "posterium/core/matrix.hpp"
#include "posterium/kernels/family.hpp"

/// SIMD loops over a tile, compiled for every instruction set and dispatched at run time.
/// Tiles are contiguous and column-major, and their row count is a multiple of `row_multiple`.
namespace posterium::kernels::simd {

inline constexpr Index row_multiple = 8;

/// out(i, j) = Σₖ wₖ² pair(aᵢₖ, bⱼₖ), where `pairing` selects (a − b)² or ab.
/// Differences are taken before scaling, so that inputs with a large offset lose no digits.
void compute_pairwise(Pairing pairing, View a, View b, const double* w, double* out);

/// out(i, k) = Σⱼ vⱼ · factor(i, j) · pair(aᵢₖ, bⱼₖ).
void compute_row_sums(Pairing pairing, View a, View b, const double* factor, const double* v, MutableView out);
/// out(j, k) = Σᵢ weights(i, j) · factor(i, j) · pair(aᵢₖ, bⱼₖ). If `weights` has stride zero, its one column is
/// broadcast.
void compute_column_sums(Pairing pairing, View a, View b, const double* factor, View weights, MutableView out);

/// The hyperparameters of a term that apply after its pairing.
struct FamilyParameters {
  int family_index;
  double variance;
  double shape;
};

/// Replaces each statistic s in `tile` by k(s). Writes −2 ∂k/∂s to `slope`, unless it is null.
void evaluate_family(const FamilyParameters& parameters, std::span<double> tile, double* slope);

/// Replaces each statistic s in `tile` by factor · ∂log k/∂log shape.
void differentiate_shape(const FamilyParameters& parameters, const double* factor, std::span<double> tile);

/// out(i, j) += factor(i, j) · weight · (aᵢ − bⱼ) sin(φᵢ − φⱼ), where the two columns of `a_circle` and
/// `b_circle` are cos φ and sin φ.
void add_period_derivative(std::span<const double> a, View a_circle, std::span<const double> b, View b_circle,
                           double weight, const double* factor, double* out);

/// Elementwise operations. `out` may alias `a` or `b`.
void add(const double* a, const double* b, std::span<double> out);
void multiply(const double* a, const double* b, std::span<double> out);

/// The name of the instruction set that the dispatcher selected.
std::string get_target_name();

}  // namespace posterium::kernels::simd
