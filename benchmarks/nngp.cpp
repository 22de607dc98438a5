#include <atomic>

#include "harness.hpp"
#include "posterium/core/random.hpp"
#include "posterium/nngp/kernel_matrix.hpp"
#include "posterium/stats/normalization.hpp"

namespace posterium::benchmarks {
namespace {

/// Computes a ReLU kernel matrix into memory. The arguments are the image count, the depth, and whether rows are
/// normalized.
template <class Scalar>
void network_kernel(benchmark::State& state, bool is_convolutional, Scalar /*type_tag*/) {
  const Index row_count = state.range(0);
  kernels::Network network{state.range(1)};
  if (is_convolutional) network.image_shape = {28, 28, 1};
  Matrix x = Random(0, RandomStream::synthetic_inputs).sample_normal_block({0, row_count}, {0, 784});
  stats::Normalization{state.range(2) != 0}.apply(x);
  time_collectively(state, [&] {
    Matrix buffer(row_count * sizeof(Scalar) / 8 + 1, row_count);
    // Blocks are stored contiguously, so that a rank touches only as many pages as its own blocks need.
    std::atomic<Index> next_offset = 0;
    nngp::for_each_block(get_world_context(), {network, {1, state.range(2) != 0}}, x, x,
                         sizeof(Scalar) == 4 ? Precision::float32 : Precision::float64, [&](Range, Range, View block) {
                           Scalar* destination = reinterpret_cast<Scalar*>(buffer.data()) +
                                                 next_offset.fetch_add(block.rows() * block.cols());
                           for (Index j = 0; j < block.cols(); ++j)
                             destination = std::ranges::copy(block.col(j), destination).out;
                         });
  });
}
BENCHMARK_CAPTURE(network_kernel, dense_double, false, 0.0)
    ->ArgsProduct({{8000}, {10}, {0, 1}})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(network_kernel, dense_single, false, 0.0F)
    ->ArgsProduct({{8000}, {10}, {0, 1}})
    ->Apply(use_manual_seconds);
BENCHMARK_CAPTURE(network_kernel, conv_double, true, 0.0)->Args({400, 5, 1})->Apply(use_manual_seconds);

}  // namespace
}  // namespace posterium::benchmarks
