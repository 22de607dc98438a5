#include "posterium/kernels/network/convolution.hpp"

#include <cmath>

#include "posterium/kernels/simd.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::kernels {
namespace {

/// A scaled image, with the features of its pixel variances in each layer. Each matrix has a padded row per pixel.
struct PreparedImage {
  Matrix channels;
  std::vector<Matrix> layer_features;
  double variance = 0;  ///< k(x, x)
};

/// Propagates the covariance map of a pair of images through the network, vectorized over pixels.
class ConvolutionPass {
 public:
  ConvolutionPass(const Network& network, const ActivationExpectation& expectation)
      : network_(network),
        expectation_(expectation),
        layer_(expectation.get_layer()),
        width_(network.image_shape[1]),
        pixel_count_(network.image_shape[0] * width_),
        edge_masks_(round_up(pixel_count_, simd::row_multiple), 3),
        maps_(edge_masks_.rows() + 2 * get_margin(), 3) {
    layer_.bias = 0;  // The box filter adds the bias, after the mean over pixels.
    for (Index pixel = 0; pixel < pixel_count_; ++pixel) {
      edge_masks_(pixel, 0) = pixel % width_ != 0 ? 1 : 0;
      edge_masks_(pixel, 1) = (pixel + 1) % width_ != 0 ? 1 : 0;
      edge_masks_(pixel, 2) = 1;
    }
  }

  Index get_bytes_per_image() const {
    return 8 * edge_masks_.rows() * (network_.image_shape[2] + network_.depth * expectation_.get_feature_count());
  }

  PreparedImage prepare_image(View points, Index row) {
    const Index channel_count = network_.image_shape[2];
    PreparedImage image{Matrix(edge_masks_.rows(), channel_count), {}};
    const double input_scale = std::sqrt(layer_.weight / static_cast<double>(channel_count));
    for (Index j = 0; j < points.cols(); ++j)
      image.channels(j / channel_count, j % channel_count) = input_scale * points(row, j);
    image.variance = compute_entry(image, image, [&](std::span<const double> variances) {
      expectation_.compute_features(
          variances, image.layer_features.emplace_back(edge_masks_.rows(), expectation_.get_feature_count()));
    });
    return image;
  }

  /// Returns k(a, b). Calls `before_layer` with the covariance map before each activation.
  template <class BeforeLayer>
  double compute_entry(const PreparedImage& a, const PreparedImage& b, BeforeLayer before_layer) {
    const std::span<double> k = get_map(0);
    const std::span<double> tangent = get_map(1);
    simd::multiply(a.channels.data(), b.channels.data(), k);
    for (Index c = 1; c < a.channels.cols(); ++c) {
      simd::multiply(a.channels.col(c).data(), b.channels.col(c).data(), tangent);
      simd::add(k.data(), tangent.data(), k);
    }
    if (network_.is_ntk) std::ranges::copy(k, tangent.begin());
    for (Index layer_index = 0; layer_index < network_.depth; ++layer_index) {
      filter_map(k);
      if (network_.is_ntk) filter_map(tangent);
      before_layer(k);
      network_simd::advance_layer(layer_, a.layer_features[layer_index], b.layer_features[layer_index], k.data(),
                                  network_.is_ntk ? tangent.data() : nullptr);
    }
    return network_.bias_variance +
           linalg::dot(network_.is_ntk ? tangent : k, edge_masks_.col(2)) / static_cast<double>(pixel_count_);
  }

 private:
  Index get_margin() const { return round_up(width_ + 1, simd::row_multiple); }
  std::span<double> get_map(Index map_index) { return maps_.col(map_index).subspan(get_margin(), edge_masks_.rows()); }
  void filter_map(std::span<double> values) {
    network_simd::apply_box_filter(edge_masks_, width_, network_.bias_variance, values.data(), get_map(2).data(),
                                   values.data());
  }

  const Network& network_;
  const ActivationExpectation& expectation_;
  network_simd::NetworkLayer layer_;
  Index width_;
  Index pixel_count_;
  Matrix edge_masks_;
  Matrix maps_;  ///< The covariance, NTK and scratch maps, each with a margin of zeros at both ends.
};

}  // namespace

void fill_convolution(const Network& network, const ActivationExpectation& expectation, View a, View b,
                      MutableView out) {
  ConvolutionPass pass(network, expectation);
  const auto prepare_images = [&](View points, Range rows) {
    std::vector<PreparedImage> images;
    for (const Index row : list_indices(rows)) images.push_back(pass.prepare_image(points, row));
    return images;
  };
  const bool is_symmetric = a.data() == b.data() && a.rows() == b.rows();
  // A 32 MB block of row images amortizes the preparation of the column images, whose 200 kB block stays in cache.
  for (const Range rows : split_into_chunks({0, a.rows()}, ceil_div(32'000'000, pass.get_bytes_per_image()))) {
    const std::vector<PreparedImage> row_images = prepare_images(a, rows);
    for (const Range cols :
         split_into_chunks({0, is_symmetric ? rows.end : b.rows()}, ceil_div(200'000, pass.get_bytes_per_image()))) {
      const std::vector<PreparedImage> col_images = prepare_images(b, cols);
      for (Index i = is_symmetric ? std::max(rows.begin, cols.begin) : rows.begin; i < rows.end; ++i) {
        for (Index j = cols.begin; j < cols.end; ++j)
          out(i, j) = pass.compute_entry(row_images[i - rows.begin], col_images[j - cols.begin], [](auto) {});
      }
    }
  }
  if (is_symmetric) symmetrize_from_lower(out);
}

void compute_convolution_features(const Network& network, const ActivationExpectation& expectation, View points,
                                  MutableView out) {
  ConvolutionPass pass(network, expectation);
  for (Index i = 0; i < points.rows(); ++i) {
    const PreparedImage image = pass.prepare_image(points, i);
    for (Index column = 0; const Matrix& features : image.layer_features) {
      for (Index pixel = 0; pixel < network.image_shape[0] * network.image_shape[1]; ++pixel) {
        for (Index feature = 0; feature < features.cols(); ++feature) out(i, column++) = features(pixel, feature);
      }
    }
  }
}

Vector compute_convolution_diagonal(const Network& network, const ActivationExpectation& expectation, View points) {
  ConvolutionPass pass(network, expectation);
  Vector variances(points.rows());
  for (Index i = 0; i < points.rows(); ++i) variances[i] = pass.prepare_image(points, i).variance;
  return variances;
}

}  // namespace posterium::kernels
