#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/kernels/tile.hpp"

namespace posterium::backend {

/// Computes blocks of K(row_points, col_points) for the host.
class KernelBlocks {
 public:
  /// If `accelerator` is null, the CPU computes them. The points must outlive this.
  KernelBlocks(Backend* accelerator, const kernels::Kernel& kernel, View row_points, View col_points)
      : accelerator_(accelerator),
        kernel_(kernel),
        row_points_(row_points),
        col_points_(col_points),
        evaluator_(accelerator != nullptr ? accelerator->make_kernel_evaluator(kernel, row_points, col_points)
                                          : nullptr) {}

  Matrix compute_block(Tile tile) {
    if (!evaluator_)
      return kernels::compute_kernel_matrix(kernel_, row_points_.row_block(tile.rows),
                                            col_points_.row_block(tile.cols));
    const linalg::BackendMatrix block(accelerator_->get_dense(), tile.rows.size(), tile.cols.size());
    evaluator_->fill_tiles({&tile, 1}, [&](Tile) { return block.view(); });
    return accelerator_->get_dense().copy_to_host(block.view());
  }

 private:
  Backend* accelerator_;
  kernels::Kernel kernel_;
  View row_points_;
  View col_points_;
  std::unique_ptr<KernelEvaluator> evaluator_;
};

}  // namespace posterium::backend
