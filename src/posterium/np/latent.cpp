#include "posterium/np/latent.hpp"

#include "posterium/nn/losses.hpp"
#include "posterium/nn/simd/update.hpp"

namespace posterium::np {
namespace {

using nn::Tensor;

/// The means and standard deviations of a batch of diagonal Gaussians, row-major.
struct DiagonalGaussians {
  /// If `raw_parameters` is null, every row is the standard normal.
  DiagonalGaussians(nn::Tape& tape, Tensor raw_parameters, Index row_count, Index dimension)
      : parameters(raw_parameters),
        width(dimension),
        means(tape.allocate<float>(row_count * width)),
        stds(tape.allocate<float>(row_count * width)) {
    for (Index row = 0, index = 0; row < row_count; ++row) {
      for (Index j = 0; j < width; ++j, ++index) {
        means[index] = parameters != nullptr ? parameters->row(row)[j] : 0;
        stds[index] = parameters != nullptr
                          ? 0.1F + 0.9F * nn::sigmoid(std::clamp(parameters->row(row)[width + j], -30.0F, 30.0F))
                          : 1;
      }
    }
  }

  /// Backpropagates the gradients of μ and σ of one entry to `parameters`, with dσ/ds = (σ − 0.1)(1 − σ)/0.9.
  void add_gradient(Index row, Index j, float mean_gradient, float std_gradient) const {
    if (parameters == nullptr) return;
    float* gradient = parameters->get_gradient_accumulator() + 2 * row * width;
    const float sigma = stds[row * width + j];
    gradient[j] += mean_gradient;
    gradient[width + j] += std_gradient * (sigma - 0.1F) * (1 - sigma) / 0.9F;
  }

  Tensor parameters;
  Index width;
  std::span<float> means;
  std::span<float> stds;
};

}  // namespace

Tensor sample_noise(nn::Tape& tape, std::span<const std::uint64_t> keys, Index sample_count, Index width) {
  Tensor noise = tape.make_input(std::ssize(keys) * sample_count, width);
  const std::span<float> padded_normals = tape.allocate<float>(round_up(sample_count * width, nn::simd::block_size));
  for (Index task = 0; task < std::ssize(keys); ++task) {
    nn::simd::generate_normals(keys[task], 0, std::ssize(padded_normals), padded_normals.data());
    std::copy_n(padded_normals.begin(), sample_count * width, noise->row(task * sample_count));
  }
  return noise;
}

Tensor sample_latent(nn::Tape& tape, Tensor q, Tensor noise) {
  const Index width = noise->cols;
  const Index sample_count = noise->rows / q->rows;
  const DiagonalGaussians posteriors(tape, q, q->rows, width);
  Tensor z = tape.make_output(noise->rows, width);
  for (Index row = 0; row < z->rows; ++row) {
    const Index offset = row / sample_count * width;
    for (Index j = 0; j < width; ++j)
      z->row(row)[j] = posteriors.means[offset + j] + posteriors.stds[offset + j] * noise->row(row)[j];
  }
  tape.record_backward(z, [=] {
    for (Index row = 0; row < z->rows; ++row) {
      const float* dz = z->gradient + row * width;
      const Index task = row / sample_count;
      for (Index j = 0; j < width; ++j) posteriors.add_gradient(task, j, dz[j], dz[j] * noise->row(row)[j]);
    }
  });
  return z;
}

// With r = σq/σp, δ = (μq − μp)/σp and u = (z − μp)/σp = δ + rε, the log ratio is Σ (u² − ε²)/2 − log r. Substituting 0
// for ε and 1 for ε² gives its expectation.
Tensor compute_log_ratio(nn::Tape& tape, Tensor q, Tensor prior, Tensor noise) {
  const Index width = noise->cols;
  const Index sample_count = noise->rows / q->rows;
  const DiagonalGaussians posteriors(tape, q, q->rows, width);
  const DiagonalGaussians priors(tape, prior, q->rows, width);
  // Calls visit(task, j, δ, r, 1/σp).
  const auto for_each_term = [=](auto visit) {
    for (Index task = 0, index = 0; task < q->rows; ++task) {
      for (Index j = 0; j < width; ++j, ++index) {
        const float inverse_std = 1 / priors.stds[index];
        visit(task, j, (posteriors.means[index] - priors.means[index]) * inverse_std,
              posteriors.stds[index] * inverse_std, inverse_std);
      }
    }
  };
  const auto get_noise_powers = [=](Index row, Index j) {
    const float epsilon = noise->row(row)[j];
    return sample_count > 1 ? std::pair(epsilon, epsilon * epsilon) : std::pair(0.0F, 1.0F);
  };

  Tensor y = tape.make_output(noise->rows, 1);
  std::fill_n(y->data, y->rows, 0.0F);
  for_each_term([=](Index task, Index j, float delta, float r, float) {
    const float constant_term = 0.5F * delta * delta - std::log(r);
    for (Index row = task * sample_count; row < (task + 1) * sample_count; ++row) {
      const auto [epsilon, epsilon_squared] = get_noise_powers(row, j);
      y->data[row] += constant_term + delta * r * epsilon + 0.5F * (r * r - 1) * epsilon_squared;
    }
  });
  tape.record_backward(y, [=] {
    for_each_term([=](Index task, Index j, float delta, float r, float inverse_std) {
      float delta_gradient = 0;
      float r_gradient = 0;
      for (Index row = task * sample_count; row < (task + 1) * sample_count; ++row) {
        const auto [epsilon, epsilon_squared] = get_noise_powers(row, j);
        delta_gradient += y->gradient[row] * (delta + r * epsilon);
        r_gradient += y->gradient[row] * (delta * epsilon + r * epsilon_squared - 1 / r);
      }
      posteriors.add_gradient(task, j, delta_gradient * inverse_std, r_gradient * inverse_std);
      priors.add_gradient(task, j, -delta_gradient * inverse_std,
                          -(delta_gradient * delta + r_gradient * r) * inverse_std);
    });
  });
  return y;
}

}  // namespace posterium::np
