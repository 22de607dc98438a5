#pragma once

#include "posterium/kernels/network/activation.hpp"

/// With a flattened readout, the kernel depends only on the covariances between corresponding pixels of two images
/// (Garriga-Alonso, Rasmussen and Aitchison, 2019). Each row of points is an image in channels-last order.
namespace posterium::kernels {

/// out = K(a, b), on one thread.
void fill_convolution(const Network& network, const ActivationExpectation& expectation, View a, View b,
                      MutableView out);
/// Writes the rows of `NetworkKernel::compute_layer_features` for `points` to `out`.
void compute_convolution_features(const Network& network, const ActivationExpectation& expectation, View points,
                                  MutableView out);
/// k(x, x) for each row x of `points`.
Vector compute_convolution_diagonal(const Network& network, const ActivationExpectation& expectation, View points);

}  // namespace posterium::kernels
