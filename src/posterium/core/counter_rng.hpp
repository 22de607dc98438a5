#pragma once

#include <array>
#include <cstdint>

/// The counter-based random number generators of Salmon, Moraes, Dror and Shaw (2011). Both reproduce the output of the
/// reference library, Random123, which conda-forge and most clusters lack.
namespace posterium {

/// Philox-2×64 with 10 rounds: 128 random bits for the counter `x`.
constexpr std::array<std::uint64_t, 2> generate_philox(std::array<std::uint64_t, 2> x, std::uint64_t key) {
  for (int round = 0; round < 10; ++round, key += 0x9e3779b97f4a7c15) {
    const __uint128_t product = __uint128_t{0xd2b74407b1ce6e93} * x[0];
    x = {static_cast<std::uint64_t>(product >> 64) ^ key ^ x[1], static_cast<std::uint64_t>(product)};
  }
  return x;
}

/// Threefry-2×32 with 13 rounds: 64 random bits for the counter (`a`, `b`). It has no multiplication, so a loop over
/// counters vectorizes.
[[gnu::always_inline]] constexpr std::array<std::uint32_t, 2> generate_threefry(std::uint32_t a, std::uint32_t b,
                                                                                std::uint64_t key) {
  const auto key_low = static_cast<std::uint32_t>(key);
  const auto key_high = static_cast<std::uint32_t>(key >> 32);
  const std::array<std::uint32_t, 3> key_schedule{key_low, key_high, 0x1bd11bda ^ key_low ^ key_high};
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
#pragma GCC unroll 13
  for (std::uint32_t round = 0; round < 13; ++round) {
    if (round % 4 == 0) {
      a += key_schedule[round / 4 % 3];
      b += key_schedule[(round / 4 + 1) % 3] + round / 4;
    }
    a += b;
    b = (b << rotations[round % 8] | b >> (32 - rotations[round % 8])) ^ a;
  }
  return {a, b};
}

}  // namespace posterium
