#pragma once

#include <string_view>

/// Formulas that SIMD and device code share. The layer is header-only C++20, as CUDA's compiler reads it.
namespace posterium::formulas {

/// The features that a kernel term computes from its input coordinates.
enum class Embedding {
  none,         ///< The term takes no inputs.
  coordinates,  ///< The coordinates themselves.
  circle,       ///< (cos, sin)(2πx/p) for each coordinate x, with a learned period p.
};

/// The statistic s of two feature vectors a and b, with lengthscales ℓ, on which a kernel term depends.
enum class Pairing {
  squared_distance,  ///< s = Σₖ (aₖ − bₖ)²/ℓₖ²
  inner_product,     ///< s = Σₖ aₖbₖ/ℓₖ²
};

/// An optional positive hyperparameter of a family, besides its lengthscales, periods and variance.
struct ShapeParameter {
  std::string_view name{};  ///< Empty if the family has none.
  double min = 0;           ///< The optimizer's bounds.
  double max = 0;
  /// The covariance is linear in this power of the parameter as that power tends to zero.
  double natural_power = 1;
};

/// What the parser, the initializer and the solvers know about a family of kernel terms.
struct KernelFamily {
  std::string_view name;
  Embedding embedding = Embedding::coordinates;
  Pairing pairing = Pairing::squared_distance;
  ShapeParameter shape{};

  constexpr bool has_inputs() const { return embedding != Embedding::none; }
  constexpr bool is_periodic() const { return embedding == Embedding::circle; }
  /// Whether k(x, x′) depends on x − x′ alone.
  constexpr bool is_stationary() const { return pairing == Pairing::squared_distance; }
  /// Whether k(x, x′) depends on the scaled Euclidean distance alone.
  constexpr bool is_radial() const { return is_stationary() && embedding == Embedding::coordinates; }
};

template <class... Families>
struct FamilyList {};

}  // namespace posterium::formulas
