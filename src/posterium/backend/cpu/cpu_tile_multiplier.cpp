#include "posterium/backend/cpu/cpu_tile_multiplier.hpp"

#include "posterium/core/aligned.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/small.hpp"

namespace posterium::backend {
namespace {

/// sums += x · tile
void add_product(View x, linalg::Operand tile, MutableView sums) {
  if (x.rows() > 1) {
    linalg::small::add_product(x, tile, sums);
    return;
  }
  const linalg::Operand flipped(tile.view,
                                tile.op == linalg::Op::no_transpose ? linalg::Op::transpose : linalg::Op::no_transpose);
  linalg::gemm(1, flipped, View(x.data(), x.cols(), 1), 1, {sums.data(), sums.cols(), 1});
}

/// A tile in single precision, in a slot of the cache. Deep network kernels are nearly constant, so only the
/// differences from one entry are rounded.
class SinglePrecisionTile {
 public:
  SinglePrecisionTile(std::span<double> slot, Tile tile)
      : offset_(slot.back()), differences_(reinterpret_cast<float*>(slot.data()), tile.rows.size(), tile.cols.size()) {}

  void store_values(View values) {
    offset_ = values(values.rows() - 1, 0);
    for (Index j = 0; j < values.cols(); ++j) {
      std::ranges::transform(values.col(j), differences_.col(j).begin(),
                             [offset = offset_](double value) { return static_cast<float>(value - offset); });
    }
  }

  /// sums += x · op(tile)
  void add_product(View x, linalg::Op op, MutableView sums) const {
    const Index height = x.rows();
    AlignedVector<float> buffer(height * (x.cols() + sums.cols()));
    const MatrixSpan<float> product(buffer.data() + height * x.cols(), height, sums.cols());
    std::transform(x.data(), x.data() + height * x.cols(), buffer.begin(),
                   [](double value) { return static_cast<float>(value); });
    linalg::small::add_product({buffer.data(), height, x.cols()}, differences_, op, product);
    Vector row_sums(height);
    for (Index j = 0; j < x.cols(); ++j) {
      for (Index i = 0; i < height; ++i) row_sums[i] += x(i, j);
    }
    for (Index j = 0; j < sums.cols(); ++j) {
      for (Index i = 0; i < height; ++i) sums(i, j) += offset_ * row_sums[i] + product(i, j);
    }
  }

 private:
  double& offset_;
  MatrixSpan<float> differences_;
};

/// A block's sums for each thread. Thread 0 adds to the block itself.
class ThreadSums {
 public:
  explicit ThreadSums(MutableView sums) : sums_(sums) {
    for (int thread = 1; thread < get_thread_count(); ++thread) partial_sums_.emplace_back(sums.rows(), sums.cols());
  }

  MutableView get_view(int thread) { return thread == 0 ? sums_ : partial_sums_[thread - 1].view(); }
  void reduce_threads() const {
    for (const Matrix& partial : partial_sums_) add_scaled(1, partial, sums_);
  }

 private:
  MutableView sums_;
  std::vector<Matrix> partial_sums_;
};

class CpuTileMultiplier final : public TileMultiplier {
 public:
  CpuTileMultiplier(const kernels::Kernel& kernel, View points, std::span<const Tile> tiles, Precision cache_precision,
                    double max_cache_bytes)
      : kernel_(kernel), points_(points), tiles_(tiles), cache_precision_(cache_precision) {
    Index max_entry_count = 0;
    for (const Tile& tile : tiles) max_entry_count = std::max(max_entry_count, tile.rows.size() * tile.cols.size());
    const Index slot_size = ceil_div(max_entry_count * get_element_bytes(cache_precision), 8) + 1;
    cache_ = Matrix(slot_size, std::min(std::ssize(tiles), static_cast<Index>(max_cache_bytes) / (8 * slot_size)));
    is_cached_.resize(cache_.cols());
  }

  void multiply_tiles(Range indices, const ProductBlock& row_block, const ProductBlock& col_block) override {
    auto evaluators = make_per_thread(kernels::TileEvaluator(kernel_));
    const bool is_one_block = row_block.sums.data() == col_block.sums.data();
    ThreadSums row_sums(row_block.sums);
    ThreadSums col_sums(is_one_block ? MutableView() : col_block.sums);
    parallel_for(indices.size(), [&](Index offset, int thread) {
      multiply_tile(indices.begin + offset, evaluators[thread],
                    {row_block.rows, row_block.x, row_sums.get_view(thread)},
                    {col_block.rows, col_block.x, (is_one_block ? row_sums : col_sums).get_view(thread)});
    });
    row_sums.reduce_threads();
    col_sums.reduce_threads();
  }

 private:
  void multiply_tile(Index index, kernels::TileEvaluator& evaluator, const ProductBlock& row_block,
                     const ProductBlock& col_block) {
    const Tile tile = tiles_[index];
    const View row_x = row_block.x.col_block(row_block.to_local(tile.rows));
    const View col_x = col_block.x.col_block(col_block.to_local(tile.cols));
    const MutableView row_sums = row_block.sums.col_block(row_block.to_local(tile.rows));
    const MutableView col_sums = col_block.sums.col_block(col_block.to_local(tile.cols));
    const bool has_slot = index < cache_.cols();
    const bool was_cached = has_slot && std::exchange(is_cached_[index], 1) != 0;
    const MutableView slot(has_slot ? cache_.col(index).data() : nullptr, tile.rows.size(), tile.cols.size());
    const View values =
        was_cached ? View(slot) : evaluator.compute_values(points_.row_block(tile.rows), points_.row_block(tile.cols));
    if (has_slot && cache_precision_ == Precision::float32) {
      SinglePrecisionTile rounded(cache_.col(index), tile);
      if (!was_cached) rounded.store_values(values);
      rounded.add_product(row_x, linalg::Op::no_transpose, col_sums);
      if (!tile.is_on_diagonal()) rounded.add_product(col_x, linalg::Op::transpose, row_sums);
      return;
    }
    if (has_slot && !was_cached) copy(values, slot);
    add_product(row_x, values, col_sums);
    if (!tile.is_on_diagonal()) add_product(col_x, linalg::transpose(values), row_sums);
  }

  const kernels::Kernel& kernel_;
  View points_;
  std::span<const Tile> tiles_;
  Precision cache_precision_;
  Matrix cache_;  ///< A column for each cached tile.
  std::vector<std::uint8_t> is_cached_;
};

}  // namespace

std::unique_ptr<TileMultiplier> make_cpu_tile_multiplier(const kernels::Kernel& kernel, View points,
                                                         std::span<const Tile> tiles, Precision cache_precision,
                                                         double max_cache_bytes) {
  return std::make_unique<CpuTileMultiplier>(kernel, points, tiles, cache_precision, max_cache_bytes);
}

}  // namespace posterium::backend
