// The registry of kernel families. To add one, write its file in families/ and list it here.
//
// This file has no include guard: it is included inside each Highway target's namespace, and by scalar.hpp for host and
// device code. The includer defines POSTERIUM_FORMULA, the type Real, splat, exp_negative, log_one_plus and the Highway
// operations of scalar.hpp. A family is a struct with these static members, where s is its Pairing's statistic:
//
//   family                                       its KernelFamily
//   transform(s)                                 optional: a first pass over s, whose result `evaluate` gets instead
//   evaluate(s, variance, shape, value, slope)   sets value = k and slope = −2 ∂k/∂s
//   differentiate_shape(s, shape)                with a shape parameter: ∂log k/∂log shape

// clang-format off
#include "posterium/formulas/families/rbf-inl.hpp"
#include "posterium/formulas/families/matern-inl.hpp"
#include "posterium/formulas/families/rational_quadratic-inl.hpp"
#include "posterium/formulas/families/periodic-inl.hpp"
#include "posterium/formulas/families/linear-inl.hpp"
#include "posterium/formulas/families/constant-inl.hpp"
// clang-format on

using KernelFamilies =
    formulas::FamilyList<Rbf, Matern12, Matern32, Matern52, RationalQuadratic, Periodic, Linear, Constant>;
