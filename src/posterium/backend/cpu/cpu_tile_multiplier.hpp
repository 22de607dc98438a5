#pragma once

#include "posterium/backend/kernel_evaluator.hpp"
#include "posterium/kernels/kernel.hpp"

namespace posterium::backend {

/// A multiplier that caches the first tiles, in up to `max_cache_bytes`, and recomputes the others in each product.
/// `kernel`, `points` and `tiles` must outlive it.
std::unique_ptr<TileMultiplier> make_cpu_tile_multiplier(const kernels::Kernel& kernel, View points,
                                                         std::span<const Tile> tiles, Precision cache_precision,
                                                         double max_cache_bytes);

}  // namespace posterium::backend
