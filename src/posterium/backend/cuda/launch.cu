// The only file that nvcc compiles.

#include "posterium/backend/cuda/launch.hpp"

namespace posterium::backend::cuda {
namespace {

constexpr int block_size = 128;
constexpr Index max_grid_height = 65'535;

template <class Body>
__global__ void __launch_bounds__(block_size) run_body(const __grid_constant__ Body body, device::ThreadCounts counts) {
  const Index x = Index{blockIdx.x} * block_size + threadIdx.x;
  if (x >= counts.x) return;
  for (Index y = blockIdx.y; y < counts.y; y += gridDim.y) body(x, y);
}

}  // namespace

cudaError_t launch_kernel(const device::KernelBody& body) {
  std::visit(
      [](const auto& arguments) {
        const device::ThreadCounts counts = arguments.get_thread_counts();
        if (counts.x == 0 || counts.y == 0) return;
        const dim3 grid(static_cast<unsigned>(ceil_div(counts.x, block_size)),
                        static_cast<unsigned>(std::min(counts.y, max_grid_height)));
        run_body<<<grid, block_size>>>(arguments, counts);
      },
      body);
  return cudaGetLastError();
}

cudaError_t check_kernel_image() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, run_body<device::SumColumnRuns>);
}

}  // namespace posterium::backend::cuda
