#include "posterium/backend/device/device_backend.hpp"

#include "posterium/backend/device/tile_source.hpp"

namespace posterium::backend::device {
namespace {

using linalg::BackendMatrix;

/// Keeps as many tiles as fit in the cache, and computes each of the others in a workspace when it is needed.
class DeviceTileMultiplier final : public TileMultiplier {
 public:
  DeviceTileMultiplier(Runtime& runtime, TileSource& source, std::span<const Tile> tiles, double max_cache_bytes)
      : runtime_(runtime), source_(source), tiles_(tiles), workspace_(runtime) {
    for (const Tile& tile : tiles) {
      max_cache_bytes -= 8 * static_cast<double>(tile.rows.size() * tile.cols.size());
      if (max_cache_bytes < 0) break;
      source.fill_tile(tile, cache_.emplace_back(runtime, tile.rows.size(), tile.cols.size()).view());
    }
  }

  void multiply_tiles(Range indices, const ProductBlock& row_block, const ProductBlock& col_block) override {
    const bool is_one_block = row_block.sums.data() == col_block.sums.data();
    const DeviceBlock rows(runtime_, row_block);
    const DeviceBlock cols = is_one_block ? rows : DeviceBlock(runtime_, col_block);
    for (Index index = indices.begin; index < indices.end; ++index) {
      const Tile tile = tiles_[index];
      const View values = get_tile(index);
      const Range local_rows = row_block.to_local(tile.rows);
      const Range local_cols = col_block.to_local(tile.cols);
      runtime_.gemm(1, values, cols.x.view().row_block(local_cols), 1, rows.sums.view().row_block(local_rows));
      if (tile.is_on_diagonal()) continue;
      runtime_.gemm(1, linalg::transpose(values), rows.x.view().row_block(local_rows), 1,
                    cols.sums.view().row_block(local_cols));
    }
    add_scaled(1, make_transposed(runtime_.copy_to_host(rows.sums.view())), row_block.sums);
    if (!is_one_block) add_scaled(1, make_transposed(runtime_.copy_to_host(cols.sums.view())), col_block.sums);
  }

 private:
  /// With a row for each point.
  struct DeviceBlock {
    DeviceBlock(Runtime& runtime, const ProductBlock& block)
        : x(runtime, make_transposed(block.x)), sums(runtime, block.x.cols(), block.x.rows()) {}

    BackendMatrix x;
    BackendMatrix sums;
  };

  View get_tile(Index index) {
    if (index < std::ssize(cache_)) return cache_[index].view();
    const MutableView values = workspace_.get_view(tiles_[index].rows.size(), tiles_[index].cols.size());
    source_.fill_tile(tiles_[index], values);
    return values;
  }

  Runtime& runtime_;
  TileSource& source_;
  std::span<const Tile> tiles_;
  std::vector<BackendMatrix> cache_;
  Workspace workspace_;
};

class DeviceKernelEvaluator final : public KernelEvaluator {
 public:
  DeviceKernelEvaluator(Backend& backend, Runtime& runtime, const kernels::Kernel& kernel, View row_points,
                        View col_points)
      : backend_(backend),
        runtime_(runtime),
        extent_{{0, row_points.rows()}, {0, col_points.rows()}},
        source_(kernel.network ? make_network_source(runtime, *kernel.network, row_points, col_points)
                               : make_expression_source(runtime, kernel, row_points, col_points)) {}

  Index get_tile_length() const override { return runtime_.get_properties().tile_length; }
  Index get_product_tile_length() const override { return 2 * get_tile_length(); }

  void fill_tiles(std::span<const Tile> tiles, const std::function<MutableView(Tile)>& get_target) override {
    for (const Tile& tile : tiles) source_->fill_tile(tile, get_target(tile));
  }

  Matrix multiply(View x) override {
    const BackendMatrix device_x(runtime_, x);
    const BackendMatrix sums(runtime_, extent_.rows.size(), x.cols());
    Workspace workspace(runtime_);
    for (const Range rows : split_into_chunks(extent_.rows, get_product_tile_length())) {
      for (const Range cols : split_into_chunks(extent_.cols, get_product_tile_length())) {
        const MutableView values = workspace.get_view(rows.size(), cols.size());
        source_->fill_tile({rows, cols}, values);
        runtime_.gemm(1, values, device_x.view().row_block(cols), 1, sums.view().row_block(rows));
      }
    }
    return runtime_.copy_to_host(sums.view());
  }

  GradientSums contract_gradient(std::span<const Tile> tiles, const GradientWeights& weights, View alpha) override {
    return source_->contract_gradient(tiles, weights, alpha);
  }

  /// The cache takes most of the device's free memory, in double precision.
  std::unique_ptr<TileMultiplier> make_tile_multiplier(std::span<const Tile> tiles, Precision /*cache_precision*/,
                                                       double /*max_cache_bytes*/) override {
    return std::make_unique<DeviceTileMultiplier>(runtime_, *source_, tiles,
                                                  0.7 * backend_.get_device_resources()->free_bytes);
  }

 private:
  Backend& backend_;
  Runtime& runtime_;
  Tile extent_;
  std::unique_ptr<TileSource> source_;
};

}  // namespace

DeviceBackend::DeviceBackend(Runtime& runtime, int sharing_rank_count)
    : runtime_(runtime),
      sharing_rank_count_(sharing_rank_count),
      memory_quota_(runtime.get_free_memory() / sharing_rank_count) {}

std::optional<DeviceResources> DeviceBackend::get_device_resources() {
  const DeviceProperties& properties = runtime_.get_properties();
  return DeviceResources{properties.flop_rate / sharing_rank_count_,
                         std::min(memory_quota_, runtime_.get_free_memory())};
}

std::unique_ptr<KernelEvaluator> DeviceBackend::make_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                                      View col_points) {
  return std::make_unique<DeviceKernelEvaluator>(*this, runtime_, kernel, row_points, col_points);
}

}  // namespace posterium::backend::device
