#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "posterium/core/matrix.hpp"

namespace posterium {

/// The independent streams of one seed. Only append enumerators: their values determine the generated numbers.
enum class RandomStream : std::uint8_t {
  holdout,
  subset,
  latent_samples,
  noise_samples,
  synthetic_inputs,
  synthetic_function,
  inducing_points,
  probes,
  error_estimate,
  validation,
  initial_weights,
  batches,
  weight_noise,
  activation_noise,
  shifts,
  tasks,
  context
};

/// A counter-based generator. Each value is a function of (seed, stream, row, col) only, so it does not depend on the
/// rank, the thread or the order of calls.
class Random {
 public:
  Random(std::uint64_t seed, RandomStream stream) : seed_(seed), stream_(stream) {}

  std::array<std::uint64_t, 2> generate_bits(Index row, Index col = 0) const;
  /// Uniform on the open interval (0, 1).
  double sample_uniform(Index row, Index col = 0) const;
  /// Standard normal.
  double sample_normal(Index row, Index col = 0) const;
  /// The matrix of `sample_normal(row, col)` for each row in `rows` and each col in `cols`.
  Matrix sample_normal_block(Range rows, Range cols) const;

 private:
  std::uint64_t seed_;
  RandomStream stream_;
};

/// A random permutation of [0, size) in O(1) memory, so any rank can compute the permuted index of any row.
class RandomPermutation {
 public:
  RandomPermutation(Index size, const Random& random);
  Index operator()(Index i) const;

 private:
  Index size_;
  int half_bit_count_;
  std::array<std::uint64_t, 6> round_keys_{};
};

/// The SplitMix64 finalizer: a bijection in which every input bit affects every output bit.
constexpr std::uint64_t mix_bits(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// A platform-independent hash, so it may be stored in files.
constexpr std::uint64_t hash_text(std::string_view text) {
  std::uint64_t state = 0;
  for (const char character : text) state = mix_bits(state + static_cast<unsigned char>(character) + 1);
  return state;
}

}  // namespace posterium
