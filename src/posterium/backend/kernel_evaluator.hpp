#pragma once

#include <functional>
#include <memory>

#include "posterium/core/matrix.hpp"
#include "posterium/linalg/tile.hpp"

namespace posterium::backend {

using linalg::Tile;

/// A symmetric matrix W = dense_factor · M + low_rank_factor · left · rightᵀ.
struct GradientWeights {
  double dense_factor = 0;
  /// Returns a tile of M in the back end's memory; of a diagonal tile, only the lower triangle is read. Empty if M = 0.
  std::function<View(Tile)> get_dense_tile{};
  double low_rank_factor = 1;
  View left{};  ///< In host memory, with a row for each point, as is `right`.
  View right{};
};

/// Sums over some tiles of a lower triangle and their mirror images, where Dₚ = ∂K/∂log θₚ. They are zero for a fixed
/// θₚ.
struct GradientSums {
  Vector contractions;  ///< ½⟨W, Dₚ⟩ for each kernel parameter p.
  Matrix products;      ///< Column t · parameter_count + p is Dₚ times column t of `alpha`.
  double weight_trace = 0;
};

/// Consecutive rows of X and of KX, in host memory. Both are transposed, so that a tile's part is contiguous.
struct ProductBlock {
  Range rows;
  View x;
  MutableView sums;

  Range to_local(Range global) const { return {global.begin - rows.begin, global.end - rows.begin}; }
};

/// Multiplies by a fixed list of tiles of a symmetric kernel matrix, and by their mirror images.
class TileMultiplier {
 public:
  virtual ~TileMultiplier() = default;

  /// For each tile with an index in `indices`, adds K(rows, cols) X(cols) to `row_block.sums` and, unless the tile is
  /// on the diagonal, its mirror image to `col_block.sums`. The blocks contain the tiles' rows and columns, and may be
  /// the same. Their height is 1 or a multiple of 8, and of 16 in single precision.
  virtual void multiply_tiles(Range indices, const ProductBlock& row_block, const ProductBlock& col_block) = 0;
};

/// Evaluates the kernel matrix K between two sets of points, by tiles. No call is collective.
class KernelEvaluator {
 public:
  virtual ~KernelEvaluator() = default;

  /// The best side for the tiles of `fill_tiles` and `contract_gradient`: a power of two.
  virtual Index get_tile_length() const = 0;
  /// The best side for the tiles of a `TileMultiplier`.
  virtual Index get_product_tile_length() const = 0;

  /// Writes each tile of K to the view in the back end's memory that `get_target` returns for it.
  virtual void fill_tiles(std::span<const Tile> tiles, const std::function<MutableView(Tile)>& get_target) = 0;
  /// Returns KX without storing K. `x` and the result are in host memory.
  virtual Matrix multiply(View x) = 0;

  // For these, both sets of points are the same.

  /// One pass over `tiles` for all derivatives, none of which is stored. `alpha` is in host memory.
  virtual GradientSums contract_gradient(std::span<const Tile> tiles, const GradientWeights& weights, View alpha) = 0;
  /// The multiplier may cache tiles in `cache_precision`, in up to `max_cache_bytes` of host memory. The evaluator and
  /// `tiles` must outlive it.
  virtual std::unique_ptr<TileMultiplier> make_tile_multiplier(std::span<const Tile> tiles, Precision cache_precision,
                                                               double max_cache_bytes) = 0;
};

}  // namespace posterium::backend
