#include "posterium/kernels/simd.hpp"

#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/kernels/simd.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<double, row_multiple>;
using Vec = hn::Vec<Tag>;
constexpr Tag d;

HWY_INLINE Index get_lane_count() { return static_cast<Index>(hn::Lanes(d)); }
HWY_INLINE Vec splat(double value) { return hn::Set(d, value); }

template <Pairing PairingKind>
HWY_INLINE Vec add_scaled_pair(Vec a, double b, Vec w, Vec sum) {
  if constexpr (PairingKind == Pairing::squared_distance) {
    const Vec delta = hn::Mul(hn::Sub(a, splat(b)), w);
    return hn::MulAdd(delta, delta, sum);
  } else {
    return hn::MulAdd(hn::Mul(a, w), hn::Mul(splat(b), w), sum);
  }
}

/// Calls body(k₀, k₁, k₂, k₃) for the indices in [0, `count`), padding the last call with `count` − 1. Four independent
/// accumulators reuse each load and hide the FMA latency.
template <class Body>
HWY_INLINE void for_each_unrolled(Index count, Body body) {
  for (Index k = 0; k < count; k += 4)
    body(k, std::min(k + 1, count - 1), std::min(k + 2, count - 1), std::min(k + 3, count - 1));
}

template <Pairing PairingKind>
void compute_pairwise_as(View a, View b, const double* w, bool is_accumulating, double* out) {
  const Index row_count = a.rows();
  for (Index i = 0; i < row_count; i += get_lane_count()) {
    for_each_unrolled(b.rows(), [&](Index j0, Index j1, Index j2, Index j3) HWY_ATTR {
      Vec sum0 = is_accumulating ? hn::LoadU(d, out + i + j0 * row_count) : hn::Zero(d);
      Vec sum1 = is_accumulating ? hn::LoadU(d, out + i + j1 * row_count) : hn::Zero(d);
      Vec sum2 = is_accumulating ? hn::LoadU(d, out + i + j2 * row_count) : hn::Zero(d);
      Vec sum3 = is_accumulating ? hn::LoadU(d, out + i + j3 * row_count) : hn::Zero(d);
      for (Index k = 0; k < a.cols(); ++k) {
        const Vec x = hn::LoadU(d, &a(i, k));
        const Vec weight = splat(w[k]);
        sum0 = add_scaled_pair<PairingKind>(x, b(j0, k), weight, sum0);
        sum1 = add_scaled_pair<PairingKind>(x, b(j1, k), weight, sum1);
        sum2 = add_scaled_pair<PairingKind>(x, b(j2, k), weight, sum2);
        sum3 = add_scaled_pair<PairingKind>(x, b(j3, k), weight, sum3);
      }
      hn::StoreU(sum0, d, out + i + j0 * row_count);
      hn::StoreU(sum1, d, out + i + j1 * row_count);
      hn::StoreU(sum2, d, out + i + j2 * row_count);
      hn::StoreU(sum3, d, out + i + j3 * row_count);
    });
  }
}

// Blocks of 32 features of `a` and `b` fit in the L1 cache.
void compute_pairwise(Pairing pairing, View a, View b, const double* w, double* out) {
  using enum Pairing;
  for (Index k = 0; k == 0 || k < a.cols(); k += 32) {
    const Range feature_block{k, std::min(k + 32, a.cols())};
    (pairing == inner_product ? compute_pairwise_as<inner_product>
                              : compute_pairwise_as<squared_distance>)(a.col_block(feature_block),
                                                                       b.col_block(feature_block), w + k, k > 0, out);
  }
}

template <Pairing PairingKind>
HWY_INLINE Vec add_weighted_pair(Vec a, Vec b, Vec weight, Vec sum) {
  if constexpr (PairingKind == Pairing::squared_distance) a = b = hn::Sub(a, b);
  return hn::MulAdd(hn::Mul(a, b), weight, sum);
}

template <Pairing PairingKind>
void compute_row_sums_as(View a, View b, const double* factor, const double* v, MutableView out) {
  for (Index i = 0; i < a.rows(); i += get_lane_count()) {
    for_each_unrolled(a.cols(), [&](Index k0, Index k1, Index k2, Index k3) HWY_ATTR {
      Vec sum0 = hn::Zero(d);
      Vec sum1 = sum0;
      Vec sum2 = sum0;
      Vec sum3 = sum0;
      for (Index j = 0; j < b.rows(); ++j) {
        const Vec weight = hn::Mul(splat(v[j]), hn::LoadU(d, factor + i + j * a.rows()));
        sum0 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k0)), splat(b(j, k0)), weight, sum0);
        sum1 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k1)), splat(b(j, k1)), weight, sum1);
        sum2 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k2)), splat(b(j, k2)), weight, sum2);
        sum3 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k3)), splat(b(j, k3)), weight, sum3);
      }
      hn::StoreU(sum0, d, &out(i, k0));
      hn::StoreU(sum1, d, &out(i, k1));
      hn::StoreU(sum2, d, &out(i, k2));
      hn::StoreU(sum3, d, &out(i, k3));
    });
  }
}

template <Pairing PairingKind>
void compute_column_sums_as(View a, View b, const double* factor, View weights, MutableView out) {
  for_each_unrolled(a.cols(), [&](Index k0, Index k1, Index k2, Index k3) HWY_ATTR {
    for (Index j = 0; j < b.rows(); ++j) {
      Vec sum0 = hn::Zero(d);
      Vec sum1 = sum0;
      Vec sum2 = sum0;
      Vec sum3 = sum0;
      for (Index i = 0; i < a.rows(); i += get_lane_count()) {
        const Vec weight = hn::Mul(hn::LoadU(d, &weights(i, j)), hn::LoadU(d, factor + i + j * a.rows()));
        sum0 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k0)), splat(b(j, k0)), weight, sum0);
        sum1 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k1)), splat(b(j, k1)), weight, sum1);
        sum2 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k2)), splat(b(j, k2)), weight, sum2);
        sum3 = add_weighted_pair<PairingKind>(hn::LoadU(d, &a(i, k3)), splat(b(j, k3)), weight, sum3);
      }
      out(j, k0) = hn::GetLane(hn::SumOfLanes(d, sum0));
      out(j, k1) = hn::GetLane(hn::SumOfLanes(d, sum1));
      out(j, k2) = hn::GetLane(hn::SumOfLanes(d, sum2));
      out(j, k3) = hn::GetLane(hn::SumOfLanes(d, sum3));
    }
  });
}

void compute_row_sums(Pairing pairing, View a, View b, const double* factor, const double* v, MutableView out) {
  using enum Pairing;
  (pairing == inner_product ? compute_row_sums_as<inner_product> : compute_row_sums_as<squared_distance>)(a, b, factor,
                                                                                                          v, out);
}

void compute_column_sums(Pairing pairing, View a, View b, const double* factor, View weights, MutableView out) {
  using enum Pairing;
  (pairing == inner_product ? compute_column_sums_as<inner_product>
                            : compute_column_sums_as<squared_distance>)(a, b, factor, weights, out);
}

/// e⁻ˣ for x ≥ 0, to 2 ulp, and zero below 10⁻¹⁰⁰, which keeps slow subnormals out of later products.
/// The restricted domain halves the operation count of a general exponential.
HWY_INLINE Vec exp_negative(Vec x) {
  constexpr double round_to_integer = 0x1.8p52;
  const hn::RebindToSigned<Tag> integer_tag;
  // −x = n log 2 + r, with log 2 split into high and low parts.
  const Vec shifted = hn::MulAdd(x, splat(-1.4426950408889634), splat(round_to_integer));
  const Vec n = hn::Sub(shifted, splat(round_to_integer));
  const Vec r = hn::NegMulAdd(n, splat(1.9082149292705877e-10), hn::NegMulSub(n, splat(0.6931471803691238), x));
  // The Taylor series to r¹², grouped by Estrin's scheme to shorten the chain of dependent operations.
  const Vec r2 = hn::Mul(r, r);
  const Vec r4 = hn::Mul(r2, r2);
  const Vec p0 = hn::MulAdd(hn::MulAdd(r, splat(1.0 / 6), splat(1.0 / 2)), r2, r);
  const Vec p4 = hn::MulAdd(hn::MulAdd(r, splat(1.0 / 5040), splat(1.0 / 720)), r2,
                            hn::MulAdd(r, splat(1.0 / 120), splat(1.0 / 24)));
  const Vec p8 = hn::MulAdd(hn::MulAdd(r, splat(1.0 / 39916800), splat(1.0 / 3628800)), r2,
                            hn::MulAdd(r, splat(1.0 / 362880), splat(1.0 / 40320)));
  const Vec tail = hn::MulAdd(hn::MulAdd(splat(1.0 / 479001600), r4, p8), r4, p4);
  const Vec exp_r = hn::Add(hn::MulAdd(tail, r4, p0), splat(1));
  // The low bits of `shifted` hold n; adding them to the exponent multiplies by 2ⁿ.
  const auto bits = hn::Add(hn::BitCast(integer_tag, exp_r), hn::ShiftLeft<52>(hn::BitCast(integer_tag, shifted)));
  return hn::IfThenElseZero(hn::Lt(x, splat(230)), hn::BitCast(d, bits));
}

// The type and the operations that kernel_families-inl.hpp requires.
using Real = Vec;
// NOLINTBEGIN(misc-unused-using-decls): a new kernel family may use any of these.
using hn::Abs, hn::Add, hn::Div, hn::Gt, hn::IfThenElse, hn::IfThenElseZero, hn::Max, hn::Min, hn::Mul, hn::MulAdd,
    hn::Sqrt, hn::Sub;
// NOLINTEND(misc-unused-using-decls)
HWY_INLINE Vec log_one_plus(Vec x) { return hn::Log1p(d, x); }

#define POSTERIUM_FORMULA HWY_INLINE
#include "posterium/formulas/kernel_families-inl.hpp"
#undef POSTERIUM_FORMULA

template <class Family, bool WithSlope>
void evaluate_family_as(FamilyParameters parameters, std::span<double> tile, double* slope) {
  // Loop fission: two short loop bodies expose more instruction-level parallelism than a fused one.
  if constexpr (requires { &Family::transform; }) {
    for (Index i = 0; i < std::ssize(tile); i += get_lane_count())
      hn::StoreU(Family::transform(hn::LoadU(d, &tile[i])), d, &tile[i]);
  }
  const Vec variance = splat(parameters.variance);
  for (Index i = 0; i < std::ssize(tile); i += get_lane_count()) {
    Vec value = variance;
    Vec derivative = variance;
    Family::evaluate(hn::LoadU(d, &tile[i]), variance, parameters.shape, value, derivative);
    hn::StoreU(value, d, &tile[i]);
    if constexpr (WithSlope) hn::StoreU(derivative, d, slope + i);
  }
}

template <class Family>
void differentiate_shape_as(double shape, const double* factor, std::span<double> tile) {
  static_assert(Family::family.shape.name.empty() != requires { &Family::differentiate_shape; });
  if constexpr (!Family::family.shape.name.empty()) {
    for (Index i = 0; i < std::ssize(tile); i += get_lane_count()) {
      const Vec derivative = Family::differentiate_shape(hn::LoadU(d, &tile[i]), shape);
      hn::StoreU(hn::Mul(derivative, hn::LoadU(d, factor + i)), d, &tile[i]);
    }
  }
}

struct FamilyLoops {
  void (*evaluate)(FamilyParameters, std::span<double>, double*);
  void (*evaluate_with_slope)(FamilyParameters, std::span<double>, double*);
  void (*differentiate_shape)(double, const double*, std::span<double>);
};

template <class... Families>
const FamilyLoops& get_loops(formulas::FamilyList<Families...>, int family_index) {
  static constexpr std::array loops{FamilyLoops{evaluate_family_as<Families, false>, evaluate_family_as<Families, true>,
                                                differentiate_shape_as<Families>}...};
  return loops[family_index];
}

void evaluate_family(const FamilyParameters& parameters, std::span<double> tile, double* slope) {
  const FamilyLoops& loops = get_loops(KernelFamilies{}, parameters.family_index);
  (slope == nullptr ? loops.evaluate : loops.evaluate_with_slope)(parameters, tile, slope);
}

void differentiate_shape(const FamilyParameters& parameters, const double* factor, std::span<double> tile) {
  get_loops(KernelFamilies{}, parameters.family_index).differentiate_shape(parameters.shape, factor, tile);
}

// The compiler vectorizes the scalar loops below for each target.

void add_period_derivative(std::span<const double> a, View a_circle, std::span<const double> b, View b_circle,
                           double weight, const double* factor, double* out) {
  const Index row_count = std::ssize(a);
  for (Index j = 0; j < std::ssize(b); ++j) {
#pragma omp simd
    for (Index i = 0; i < row_count; ++i) {
      const double sine = a_circle(i, 1) * b_circle(j, 0) - a_circle(i, 0) * b_circle(j, 1);
      out[i + j * row_count] += factor[i + j * row_count] * weight * (a[i] - b[j]) * sine;
    }
  }
}

void add(const double* a, const double* b, std::span<double> out) {
#pragma omp simd
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = a[i] + b[i];
}

void multiply(const double* a, const double* b, std::span<double> out) {
#pragma omp simd
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = a[i] * b[i];
}

std::int64_t get_target() { return HWY_TARGET; }

}  // namespace posterium::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::kernels::simd {

HWY_EXPORT(compute_pairwise);
HWY_EXPORT(compute_row_sums);
HWY_EXPORT(compute_column_sums);
HWY_EXPORT(evaluate_family);
HWY_EXPORT(differentiate_shape);
HWY_EXPORT(add_period_derivative);
HWY_EXPORT(add);
HWY_EXPORT(multiply);
HWY_EXPORT(get_target);

void compute_pairwise(Pairing pairing, View a, View b, const double* w, double* out) {
  HWY_DYNAMIC_DISPATCH(compute_pairwise)(pairing, a, b, w, out);
}

void compute_row_sums(Pairing pairing, View a, View b, const double* factor, const double* v, MutableView out) {
  HWY_DYNAMIC_DISPATCH(compute_row_sums)(pairing, a, b, factor, v, out);
}

void compute_column_sums(Pairing pairing, View a, View b, const double* factor, View weights, MutableView out) {
  HWY_DYNAMIC_DISPATCH(compute_column_sums)(pairing, a, b, factor, weights, out);
}

void evaluate_family(const FamilyParameters& parameters, std::span<double> tile, double* slope) {
  HWY_DYNAMIC_DISPATCH(evaluate_family)(parameters, tile, slope);
}

void differentiate_shape(const FamilyParameters& parameters, const double* factor, std::span<double> tile) {
  HWY_DYNAMIC_DISPATCH(differentiate_shape)(parameters, factor, tile);
}

void add_period_derivative(std::span<const double> a, View a_circle, std::span<const double> b, View b_circle,
                           double weight, const double* factor, double* out) {
  HWY_DYNAMIC_DISPATCH(add_period_derivative)(a, a_circle, b, b_circle, weight, factor, out);
}

void add(const double* a, const double* b, std::span<double> out) { HWY_DYNAMIC_DISPATCH(add)(a, b, out); }

void multiply(const double* a, const double* b, std::span<double> out) { HWY_DYNAMIC_DISPATCH(multiply)(a, b, out); }

std::string get_target_name() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(get_target)()); }

}  // namespace posterium::kernels::simd
#endif
