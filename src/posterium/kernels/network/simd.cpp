#include "posterium/kernels/network/simd.hpp"

#include <numbers>

#include "posterium/kernels/network/arc_cosine.hpp"
#include "posterium/kernels/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/kernels/network/simd.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::kernels::network_simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<double, simd::row_multiple>;
using Vec = hn::Vec<Tag>;
constexpr Tag d;

// The type and the operations that network_layer-inl.hpp requires.
using Real = Vec;
using hn::Abs, hn::Add, hn::Div, hn::Gt, hn::IfThenElse, hn::Max, hn::Min, hn::Mul, hn::MulAdd, hn::Sqrt, hn::Sub;
HWY_INLINE Vec splat(double value) { return hn::Set(d, value); }
HWY_INLINE Vec arc_sine(Vec x) { return hn::Asin(d, x); }

#define POSTERIUM_FORMULA HWY_INLINE
#include "posterium/formulas/network_layer-inl.hpp"
#undef POSTERIUM_FORMULA

template <ExpectationForm Form, bool BroadcastsB, bool WithTangent>
void advance_layer_as(const NetworkLayer& layer, View a, View b, double* k, double* tangent) {
  for (Index i = 0; i < a.rows(); i += static_cast<Index>(hn::Lanes(d))) {
    Vec value;
    Vec slope;
    compute_expectations<Form>(
        layer, arc_cosine, static_cast<int>(a.cols()), hn::LoadU(d, k + i),
        [&](Index feature) HWY_ATTR { return hn::LoadU(d, &a(i, feature)); },
        [&](Index feature) HWY_ATTR { return BroadcastsB ? splat(b(0, feature)) : hn::LoadU(d, &b(i, feature)); },
        value, slope);
    const Vec next = hn::MulAdd(value, splat(layer.weight), splat(layer.bias));
    hn::StoreU(next, d, k + i);
    if constexpr (WithTangent)
      hn::StoreU(hn::MulAdd(hn::Mul(slope, splat(layer.weight)), hn::LoadU(d, tangent + i), next), d, tangent + i);
  }
}

template <ExpectationForm Form>
void dispatch_layer(NetworkLayer layer, View a, View b, double* k, double* tangent) {
  constexpr std::array loops{advance_layer_as<Form, false, false>, advance_layer_as<Form, false, true>,
                             advance_layer_as<Form, true, false>, advance_layer_as<Form, true, true>};
  loops[(b.rows() == 1 ? 2 : 0) + (tangent != nullptr ? 1 : 0)](layer, a, b, k, tangent);
}

void advance_layer(const NetworkLayer& layer, View a, View b, double* k, double* tangent) {
  constexpr std::array dispatchers{dispatch_layer<ExpectationForm::rectifier>, dispatch_layer<ExpectationForm::erf>,
                                   dispatch_layer<ExpectationForm::gelu>, dispatch_layer<ExpectationForm::series>};
  dispatchers[static_cast<int>(layer.form)](layer, a, b, k, tangent);
}

void apply_box_filter(View edge_masks, Index width, double bias, const double* in, double* scratch, double* out) {
  const auto lane_count = static_cast<Index>(hn::Lanes(d));
  const auto load_at = [](const double* values, Index i) HWY_ATTR { return hn::LoadU(d, values + i); };
  for (Index i = 0; i < edge_masks.rows(); i += lane_count) {
    const Vec neighbor_sum = hn::MulAdd(load_at(in, i - 1), load_at(&edge_masks(0, 0), i),
                                        hn::Mul(load_at(in, i + 1), load_at(&edge_masks(0, 1), i)));
    hn::StoreU(hn::MulAdd(load_at(in, i), load_at(&edge_masks(0, 2), i), neighbor_sum), d, scratch + i);
  }
  for (Index i = 0; i < edge_masks.rows(); i += lane_count) {
    const Vec sum = hn::Add(hn::Add(load_at(scratch, i - width), load_at(scratch, i)), load_at(scratch, i + width));
    hn::StoreU(hn::MulAdd(sum, splat(1.0 / 9), splat(bias)), d, out + i);
  }
}

void to_angles(std::span<double> products) {
  for (std::size_t i = 0; i < products.size(); i += hn::Lanes(d)) {
    const Vec c = snap_correlation(hn::LoadU(d, &products[i]));
    hn::StoreU(hn::Sub(hn::Sqrt(hn::Sub(splat(1), c)), hn::Sqrt(hn::Add(splat(1), c))), d, &products[i]);
  }
}

}  // namespace posterium::kernels::network_simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::kernels::network_simd {

HWY_EXPORT(advance_layer);
HWY_EXPORT(apply_box_filter);
HWY_EXPORT(to_angles);

void advance_layer(const NetworkLayer& layer, View a, View b, double* k, double* tangent) {
  HWY_DYNAMIC_DISPATCH(advance_layer)(layer, a, b, k, tangent);
}

void apply_box_filter(View edge_masks, Index width, double bias, const double* in, double* scratch, double* out) {
  HWY_DYNAMIC_DISPATCH(apply_box_filter)(edge_masks, width, bias, in, scratch, out);
}

void to_angles(std::span<double> products) { HWY_DYNAMIC_DISPATCH(to_angles)(products); }

}  // namespace posterium::kernels::network_simd
#endif
