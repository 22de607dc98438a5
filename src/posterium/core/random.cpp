#include "posterium/core/random.hpp"

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "posterium/core/counter_rng.hpp"
#include "posterium/core/threads.hpp"

namespace posterium {
namespace {

double to_open_unit_interval(std::uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

}  // namespace

std::array<std::uint64_t, 2> Random::generate_bits(Index row, Index col) const {
  return generate_philox(
      {static_cast<std::uint64_t>(row), static_cast<std::uint64_t>(col) << 8 | static_cast<std::uint64_t>(stream_)},
      seed_);
}

double Random::sample_uniform(Index row, Index col) const { return to_open_unit_interval(generate_bits(row, col)[0]); }

double Random::sample_normal(Index row, Index col) const {
  const auto [radius_bits, angle_bits] = generate_bits(row, col);  // Box–Muller
  return std::sqrt(-2 * std::log(to_open_unit_interval(radius_bits))) *
         std::cos(2 * std::numbers::pi * to_open_unit_interval(angle_bits));
}

Matrix Random::sample_normal_block(Range rows, Range cols) const {
  Matrix values(rows.size(), cols.size());
  parallel_for_chunks(rows.size(), 1024, [&](Range chunk, int) {
    for (Index j = 0; j < cols.size(); ++j) {
      for (Index i = chunk.begin; i < chunk.end; ++i) values(i, j) = sample_normal(rows.begin + i, cols.begin + j);
    }
  });
  return values;
}

RandomPermutation::RandomPermutation(Index size, const Random& random)
    : size_(size), half_bit_count_((65 - std::countl_zero(static_cast<std::uint64_t>(size))) / 2) {
  for (Index round = 0; round < std::ssize(round_keys_); ++round) round_keys_[round] = random.generate_bits(round)[0];
}

// A Feistel network permutes [0, 4ᵏ) with k = half_bit_count_. Cycle walking restricts it to [0, size).
Index RandomPermutation::operator()(Index i) const {
  const std::uint64_t mask = (std::uint64_t{1} << half_bit_count_) - 1;
  auto value = static_cast<std::uint64_t>(i);
  do {
    for (const std::uint64_t key : round_keys_) {
      const std::uint64_t low_bits = value & mask;
      value = low_bits << half_bit_count_ | (((value >> half_bit_count_) ^ mix_bits(low_bits + key)) & mask);
    }
  } while (std::cmp_greater_equal(value, size_));
  return static_cast<Index>(value);
}

}  // namespace posterium
