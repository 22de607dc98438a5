#pragma once

#include "posterium/backend/device/runtime.hpp"
#include "posterium/backend/kernel_evaluator.hpp"
#include "posterium/kernels/kernel.hpp"

namespace posterium::backend::device {

/// A kernel and two sets of points, in device memory.
class TileSource {
 public:
  virtual ~TileSource() = default;

  /// out = K(tile), in device memory.
  virtual void fill_tile(Tile tile, MutableView out) = 0;
  /// As `KernelEvaluator::contract_gradient`.
  virtual GradientSums contract_gradient(std::span<const Tile> tiles, const GradientWeights& weights, View alpha) = 0;
};

std::unique_ptr<TileSource> make_expression_source(Runtime& runtime, const kernels::Kernel& kernel, View row_points,
                                                   View col_points);
std::unique_ptr<TileSource> make_network_source(Runtime& runtime, const kernels::NetworkKernel& kernel, View row_points,
                                                View col_points);

/// Device matrices for the row and the column points, which share their storage if the points are the same.
struct PointPair {
  /// `prepare` computes a host matrix with a row for each point. Without it, the points themselves are uploaded.
  PointPair(Runtime& runtime, View row_points, View col_points, const std::function<Matrix(View)>& prepare = {}) {
    const auto upload_points = [&](View points) {
      return prepare ? linalg::BackendMatrix(runtime, prepare(points)) : linalg::BackendMatrix(runtime, points);
    };
    const bool is_symmetric = row_points.data() == col_points.data() && row_points.rows() == col_points.rows();
    rows = upload_points(row_points);
    cols = is_symmetric ? rows : upload_points(col_points);
  }

  linalg::BackendMatrix rows;
  linalg::BackendMatrix cols;
};

/// Device memory that grows to the largest size requested.
class Workspace {
 public:
  explicit Workspace(Runtime& runtime) : runtime_(runtime) {}

  /// A contiguous matrix of undefined values, valid until the next call.
  MutableView get_view(Index rows, Index cols) {
    if (storage_.view().rows() < rows * cols) {
      storage_ = {};
      storage_ = linalg::BackendMatrix(runtime_, rows * cols, 1);
    }
    return {storage_.view().data(), rows, cols};
  }

 private:
  Runtime& runtime_;
  linalg::BackendMatrix storage_;
};

}  // namespace posterium::backend::device
