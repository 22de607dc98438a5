#pragma once

#include "posterium/core/matrix.hpp"
#include "posterium/formulas/network_layer.hpp"

/// SIMD loops of the layer recursion, compiled for every instruction set. Lengths are multiples of
/// `simd::row_multiple`.
namespace posterium::kernels::network_simd {

using formulas::ExpectationForm;
using formulas::NetworkLayer;

/// Applies `layer` in place to the covariances `k` and, unless it is null, to the NTK values `tangent`. Row i of `a`
/// and of `b` holds the features of the two variances of entry i. If `b` has one row, that row is broadcast.
void advance_layer(const NetworkLayer& layer, View a, View b, double* k, double* tangent);

/// out = `bias` + the 3 × 3 mean of `in`, with zero padding. `in`, `scratch` and `out` need a margin of `width` + 1
/// zeros at both ends. The three columns of `edge_masks` are 0 at the left edge, at the right edge and past the last
/// pixel, respectively, and 1 elsewhere.
void apply_box_filter(View edge_masks, Index width, double bias, const double* in, double* scratch, double* out);

/// Replaces each correlation c in `products` by √(1 − c) − √(1 + c), in which the kernels are smooth even at c = ±1.
void to_angles(std::span<double> products);

}  // namespace posterium::kernels::network_simd
