#pragma once

#include "posterium/backend/device/kernels/expression.hpp"

namespace posterium::backend::device {

/// The layers of an infinitely wide network on one tile.
struct NetworkProgram {
  formulas::NetworkLayer layer;
  formulas::ArcCosine arc_cosine;
  int feature_count = 0;
  /// As kernels::NetworkKernel::compute_layer_features returns them.
  View row_features{};
  View col_features{};

  /// Takes the NNGP entry `k` and the NTK entry `tangent` between row i and column j through one activation. `position`
  /// is the layer's index times the pixel count, plus the pixel's index.
  POSTERIUM_HOST_DEVICE void advance_layer(Index i, Index j, Index position, double& k, double& tangent) const {
    using enum formulas::ExpectationForm;
    using formulas::scalar::compute_expectations;
    const auto a = [&](int f) { return row_features(i, position * feature_count + f); };
    const auto b = [&](int f) { return col_features(j, position * feature_count + f); };
    double value = 0;
    double slope = 0;
    switch (layer.form) {
      case rectifier: compute_expectations<rectifier>(layer, arc_cosine, feature_count, k, a, b, value, slope); break;
      case erf: compute_expectations<erf>(layer, arc_cosine, feature_count, k, a, b, value, slope); break;
      case gelu: compute_expectations<gelu>(layer, arc_cosine, feature_count, k, a, b, value, slope); break;
      case series: compute_expectations<series>(layer, arc_cosine, feature_count, k, a, b, value, slope); break;
    }
    k = layer.bias + layer.weight * value;
    tangent = k + layer.weight * slope * tangent;
  }
};

/// Turns each x·x′/d of `tile` into the kernel of a dense network.
template <bool IsTangent>
struct RecurseDense {
  NetworkProgram program;
  Index depth = 0;
  MutableView tile;

  ThreadCounts get_thread_counts() const { return {tile.rows(), tile.cols()}; }

  POSTERIUM_HOST_DEVICE void operator()(Index i, Index j) const {
    double k = program.layer.bias + program.layer.weight * tile(i, j);
    double tangent = k;
    for (Index layer = 0; layer < depth; ++layer) program.advance_layer(i, j, layer, k, tangent);
    tile(i, j) = IsTangent ? tangent : k;
  }
};

// A convolutional kernel works on maps with a row for each pair of images, i + j · (the tile's rows), and a column for
// each pixel.

/// map = factor · the product of the same pixel of both images, summed over channels.
struct MultiplyPixels {
  View row_images;
  View col_images;
  double factor = 1;
  MutableView map;

  ThreadCounts get_thread_counts() const { return {map.rows(), map.cols()}; }

  POSTERIUM_HOST_DEVICE void operator()(Index pair, Index pixel) const {
    const int row_count = static_cast<int>(row_images.rows());
    const int channel_count = static_cast<int>(row_images.cols()) / static_cast<int>(map.cols());
    const int i = static_cast<int>(pair) % row_count;
    const int j = static_cast<int>(pair) / row_count;
    double sum = 0;
    for (Index c = pixel * channel_count; c < (pixel + 1) * channel_count; ++c)
      sum += row_images(i, c) * col_images(j, c);
    map(pair, pixel) = factor * sum;
  }
};

/// One zero-padded 3 × 3 convolution and its activation. The program's layer has no bias, which follows the mean over
/// pixels.
template <bool IsTangent>
struct AdvanceConvolution {
  NetworkProgram program;
  Index layer_index = 0;
  int width = 0;
  int height = 0;
  double bias = 0;
  View map;
  View tangent_map;
  MutableView next_map;
  MutableView next_tangent_map;

  ThreadCounts get_thread_counts() const { return {map.rows(), map.cols()}; }

  POSTERIUM_HOST_DEVICE double average_patch(const View& values, Index pair, int pixel) const {
    const int x = pixel % width;
    const int y = pixel / width;
    double sum = 0;
    for (int dy = -1; dy <= 1; ++dy) {
      for (int dx = -1; dx <= 1; ++dx) {
        if (x + dx >= 0 && x + dx < width && y + dy >= 0 && y + dy < height)
          sum += values(pair, pixel + dy * width + dx);
      }
    }
    return bias + sum * (1.0 / 9);
  }

  POSTERIUM_HOST_DEVICE void operator()(Index pair, Index pixel) const {
    const int row_count = static_cast<int>(program.row_features.rows());
    double k = average_patch(map, pair, static_cast<int>(pixel));
    double tangent = IsTangent ? average_patch(tangent_map, pair, static_cast<int>(pixel)) : 0;
    program.advance_layer(static_cast<int>(pair) % row_count, static_cast<int>(pair) / row_count,
                          layer_index * map.cols() + pixel, k, tangent);
    next_map(pair, pixel) = k;
    if (IsTangent) next_tangent_map(pair, pixel) = tangent;
  }
};

/// out = bias + the mean of `map` over the pixels
struct AveragePixels {
  View map;
  double bias = 0;
  MutableView out;

  ThreadCounts get_thread_counts() const { return {out.rows(), out.cols()}; }

  POSTERIUM_HOST_DEVICE void operator()(Index i, Index j) const {
    double sum = 0;
    for (Index pixel = 0; pixel < map.cols(); ++pixel) sum += map(i + j * out.rows(), pixel);
    out(i, j) = bias + sum / static_cast<double>(map.cols());
  }
};

}  // namespace posterium::backend::device
