#pragma once

#include <optional>

#include "posterium/grid/compression.hpp"
#include "posterium/kernels/kernel.hpp"

/// With one input and a kernel that decays within a few grid nodes, SKI is a banded problem with a direct solution. A
/// QR factorization reduces the rows to z = Rf + noise, where f is the function at the nodes, so A = RKRᵀ + σ²I.
namespace posterium::gp {

/// The largest lag, in nodes of the one-dimensional `grid`, at which `kernel` exceeds 10⁻¹⁴ of its variance.
Index compute_bandwidth(const grid::Grid& grid, const kernels::Kernel& kernel);

/// The Cholesky factor of A for σ² = `noise`, or nothing if A is not positive definite.
std::optional<linalg::BandMatrix> factorize_banded_covariance(const grid::Grid& grid, const grid::UpperBandMatrix& r,
                                                              const kernels::Kernel& kernel, double noise);

}  // namespace posterium::gp
