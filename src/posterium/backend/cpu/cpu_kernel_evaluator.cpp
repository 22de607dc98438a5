#include "posterium/backend/cpu/cpu_kernel_evaluator.hpp"

#include "posterium/backend/cpu/cpu_tile_multiplier.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::backend {
namespace {

/// One thread's workspace and partial sums.
struct GradientWorker {
  kernels::TileEvaluator evaluator;
  GradientSums sums;
  Vector weight_storage{};

  /// A diagonal tile is its own mirror image, so its weights are halved.
  View compute_weight_tile(const GradientWeights& weights, Tile tile) {
    weight_storage.assign(tile.rows.size() * tile.cols.size(), 0);
    const MutableView w(weight_storage.data(), tile.rows.size(), tile.cols.size());
    if (weights.get_dense_tile) {
      copy(weights.get_dense_tile(tile), w);
      if (tile.is_on_diagonal()) symmetrize_from_lower(w);
    }
    linalg::gemm(weights.low_rank_factor, weights.left.row_block(tile.rows),
                 linalg::transpose(weights.right.row_block(tile.cols)), weights.dense_factor, w);
    if (tile.is_on_diagonal()) {
      for (Index i = 0; i < w.rows(); ++i) sums.weight_trace += w(i, i);
      scale(w, 0.5);
    }
    return w;
  }
};

class CpuKernelEvaluator final : public KernelEvaluator {
 public:
  CpuKernelEvaluator(kernels::Kernel kernel, View row_points, View col_points)
      : kernel_(std::move(kernel)), row_points_(row_points), col_points_(col_points) {}

  Index get_tile_length() const override { return kernels::get_tile_size(kernel_); }
  Index get_product_tile_length() const override { return kernel_.network ? 240 : 120; }

  void fill_tiles(std::span<const Tile> tiles, const std::function<MutableView(Tile)>& get_target) override {
    auto evaluators = make_per_thread(kernels::TileEvaluator(kernel_));
    parallel_for_chunks(std::ssize(tiles), kernel_.network ? 1 : 8, [&](Range indices, int thread) {
      for (const Tile& tile : tiles.subspan(indices.begin, indices.size())) {
        copy(evaluators[thread].compute_values(row_points_.row_block(tile.rows), col_points_.row_block(tile.cols)),
             get_target(tile));
      }
    });
  }

  Matrix multiply(View x) override { return kernels::multiply_kernel_matrix(kernel_, row_points_, col_points_, x); }

  GradientSums contract_gradient(std::span<const Tile> tiles, const GradientWeights& weights, View alpha) override {
    const Index parameter_count = kernel_.get_parameter_count();
    GradientSums total{Vector(parameter_count), Matrix(alpha.rows(), alpha.cols() * parameter_count)};
    auto workers = make_per_thread(GradientWorker{kernels::TileEvaluator(kernel_), total});
    parallel_for(std::ssize(tiles), [&](Index index, int thread) {
      const Tile tile = tiles[index];
      GradientWorker& worker = workers[thread];
      kernels::TileEvaluator& evaluator = worker.evaluator;
      const View weight_tile = worker.compute_weight_tile(weights, tile);
      evaluator.compute_values_and_derivatives(row_points_.row_block(tile.rows), col_points_.row_block(tile.cols));
      evaluator.add_contractions(weight_tile, worker.sums.contractions);
      for (Index t = 0; t < alpha.cols(); ++t) {
        const MutableView products = worker.sums.products.col_block({t * parameter_count, (t + 1) * parameter_count});
        evaluator.add_products(alpha.row_block(tile.cols).col(t), products.row_block(tile.rows));
        if (tile.is_on_diagonal()) continue;
        evaluator.add_transposed_products(alpha.row_block(tile.rows).col(t), products.row_block(tile.cols));
      }
    });
    for (const GradientWorker& worker : workers) {
      add_scaled(1, as_column(worker.sums.contractions), as_mutable_column(total.contractions));
      add_scaled(1, worker.sums.products, total.products);
      total.weight_trace += worker.sums.weight_trace;
    }
    return total;
  }

  std::unique_ptr<TileMultiplier> make_tile_multiplier(std::span<const Tile> tiles, Precision cache_precision,
                                                       double max_cache_bytes) override {
    return make_cpu_tile_multiplier(kernel_, row_points_, tiles, cache_precision, max_cache_bytes);
  }

 private:
  kernels::Kernel kernel_;
  View row_points_;
  View col_points_;
};

}  // namespace

std::unique_ptr<KernelEvaluator> make_cpu_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                           View col_points) {
  return std::make_unique<CpuKernelEvaluator>(kernel, row_points, col_points);
}

}  // namespace posterium::backend
