#pragma once

#include <cmath>
#include <numbers>

#include "posterium/formulas/kernel_family.hpp"
#include "posterium/formulas/network_layer.hpp"

#ifdef __CUDACC__
#define POSTERIUM_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define POSTERIUM_HOST_DEVICE inline
#endif

/// The formulas on single numbers, for host and device code.
namespace posterium::formulas::scalar {

using Real = double;

// The operations have Highway's names, so that one formula serves both.
POSTERIUM_HOST_DEVICE Real Add(Real a, Real b) { return a + b; }
POSTERIUM_HOST_DEVICE Real Sub(Real a, Real b) { return a - b; }
POSTERIUM_HOST_DEVICE Real Mul(Real a, Real b) { return a * b; }
POSTERIUM_HOST_DEVICE Real Div(Real a, Real b) { return a / b; }
POSTERIUM_HOST_DEVICE Real MulAdd(Real a, Real b, Real c) { return a * b + c; }
POSTERIUM_HOST_DEVICE Real Min(Real a, Real b) { return a < b ? a : b; }
POSTERIUM_HOST_DEVICE Real Max(Real a, Real b) { return a > b ? a : b; }
POSTERIUM_HOST_DEVICE Real Abs(Real a) { return std::fabs(a); }
POSTERIUM_HOST_DEVICE Real Sqrt(Real a) { return std::sqrt(a); }
POSTERIUM_HOST_DEVICE bool Gt(Real a, Real b) { return a > b; }
POSTERIUM_HOST_DEVICE Real IfThenElse(bool condition, Real a, Real b) { return condition ? a : b; }
POSTERIUM_HOST_DEVICE Real IfThenElseZero(bool condition, Real a) { return condition ? a : 0; }

POSTERIUM_HOST_DEVICE Real splat(double value) { return value; }
/// e⁻ˣ for x ≥ 0, flushed to zero below 10⁻¹⁰⁰.
POSTERIUM_HOST_DEVICE Real exp_negative(Real x) { return x < 230 ? std::exp(-x) : 0; }
POSTERIUM_HOST_DEVICE Real log_one_plus(Real x) { return std::log1p(x); }
POSTERIUM_HOST_DEVICE Real arc_sine(Real x) { return std::asin(x); }

#define POSTERIUM_FORMULA POSTERIUM_HOST_DEVICE
#include "posterium/formulas/kernel_families-inl.hpp"
#include "posterium/formulas/network_layer-inl.hpp"
#undef POSTERIUM_FORMULA

/// A kernel term and its derivatives at one value s of its pairing's statistic.
struct TermValue {
  double value = 0;
  double slope = 0;        ///< −2 ∂k/∂s
  double shape_slope = 0;  ///< ∂k/∂log shape
};

template <class Family>
POSTERIUM_HOST_DEVICE TermValue evaluate_family(double s, double variance, double shape) {
  TermValue term;
  if constexpr (requires { &Family::transform; }) {
    Family::evaluate(Family::transform(s), variance, shape, term.value, term.slope);
  } else {
    Family::evaluate(s, variance, shape, term.value, term.slope);
  }
  if constexpr (requires { &Family::differentiate_shape; }) {
    term.shape_slope = term.value * Family::differentiate_shape(s, shape);
  }
  return term;
}

/// Evaluates the family with index `family` in the list. Inlining removes whatever the caller does not use.
template <class... Families>
POSTERIUM_HOST_DEVICE TermValue evaluate_family(FamilyList<Families...>, int family, double s, double variance,
                                                double shape) {
  TermValue term;
  int index = 0;
  static_cast<void>(((family == index++ && (term = evaluate_family<Families>(s, variance, shape), true)) || ...));
  return term;
}

}  // namespace posterium::formulas::scalar
