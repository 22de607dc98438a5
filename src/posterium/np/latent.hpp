#pragma once

#include "posterium/nn/tape.hpp"

/// A diagonal Gaussian distribution of the latent variable z is a tensor row: the means μ, and then raw scales s. The
/// standard deviations σ = 0.1 + 0.9 sigmoid(s) cannot collapse to zero.
namespace posterium::np {

/// Standard normals ε, with `width` columns and `sample_count` consecutive rows for each of `keys`.
nn::Tensor sample_noise(nn::Tape& tape, std::span<const std::uint64_t> keys, Index sample_count, Index width);

/// The reparameterized samples z = μ + σε. `noise` has an equal number of consecutive rows for each row of `q`.
nn::Tensor sample_latent(nn::Tape& tape, nn::Tensor q, nn::Tensor noise);

/// A column of log q(z) − log p(z), for each sample z of `sample_latent`. With one sample for each row of `q`, it holds
/// the exact expectation KL(q‖p) instead. A null `prior` is the standard normal.
nn::Tensor compute_log_ratio(nn::Tape& tape, nn::Tensor q, nn::Tensor prior, nn::Tensor noise);

}  // namespace posterium::np
