// The CUDA module: memory from a stream-ordered pool, cuBLAS and cuSOLVER, all on the default stream. The 64-bit
// interfaces are used throughout, as n² passes 2³¹ at n = 46,341.

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <cmath>
#include <source_location>

#include "posterium/backend/cuda/launch.hpp"
#include "posterium/backend/device/runtime.hpp"
#include "posterium/core/text.hpp"

namespace posterium::backend::cuda {
namespace {

using linalg::Op;
using linalg::Operand;
using linalg::Side;

void check_status(cudaError_t status, std::source_location caller = std::source_location::current()) {
  if (status != cudaSuccess)
    throw_numerical_error("the GPU failed in {}: {}", caller.function_name(), cudaGetErrorString(status));
}

void check_status(cublasStatus_t status, std::source_location caller = std::source_location::current()) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw_numerical_error("cuBLAS failed in {}: {}", caller.function_name(), cublasGetStatusString(status));
}

void check_status(cusolverStatus_t status, std::source_location caller = std::source_location::current()) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    throw_numerical_error("cuSOLVER failed in {} with status {}", caller.function_name(), std::to_underlying(status));
}

cublasOperation_t to_cublas(Op op) { return op == Op::no_transpose ? CUBLAS_OP_N : CUBLAS_OP_T; }
cublasSideMode_t to_cublas(Side side) { return side == Side::left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT; }
Index get_stride(View view) { return std::max<Index>(view.stride(), 1); }

constexpr cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;
constexpr double zero = 0;
constexpr double one = 1;

device::DeviceProperties query_properties(int device) {
  const auto get_attribute = [&](cudaDeviceAttr attribute) {
    int value = 0;
    check_status(cudaDeviceGetAttribute(&value, attribute, device));
    return static_cast<double>(value);
  };
  cudaDeviceProp properties{};
  check_status(cudaGetDeviceProperties(&properties, device));
  // A multiprocessor has about 128 single-precision FMA units. The clock rate is in kHz.
  const double flop_rate = 256 * get_attribute(cudaDevAttrMultiProcessorCount) * 1e3 *
                           get_attribute(cudaDevAttrClockRate) /
                           get_attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
  return {{properties.uuid.bytes, sizeof properties.uuid.bytes}, flop_rate, 4096};
}

class CudaRuntime final : public device::Runtime {
 public:
  explicit CudaRuntime(int device) : properties_(query_properties(device)) {
    check_status(cudaSetDevice(device));
    check_status(check_kernel_image());
    // A private pool that keeps freed memory, so that the many small allocations cost no synchronization.
    cudaMemPoolProps pool_properties{};
    pool_properties.allocType = cudaMemAllocationTypePinned;
    pool_properties.location = {cudaMemLocationTypeDevice, device};
    check_status(cudaMemPoolCreate(&pool_, &pool_properties));
    std::uint64_t max_kept_bytes = std::uint64_t{2} << 30;
    check_status(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &max_kept_bytes));
    check_status(cublasCreate(&blas_));
    check_status(cusolverDnCreate(&solver_));
  }

  const device::DeviceProperties& get_properties() const override { return properties_; }
  Index get_max_block_length() const override { return 2048; }

  double get_free_memory() override {
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    check_status(cudaDeviceSynchronize());
    check_status(cudaMemGetInfo(&free_bytes, &total_bytes));
    return static_cast<double>(free_bytes);
  }

  void launch(const device::KernelBody& body) override { check_status(launch_kernel(body)); }

  std::shared_ptr<double> allocate(Index count) override {
    const std::size_t bytes = std::max<Index>(count, 1) * sizeof(double);
    // The pool maps memory slowly, so large matrices bypass it.
    const bool is_pooled = bytes < (std::size_t{1} << 30);
    void* memory = nullptr;
    const cudaError_t status =
        is_pooled ? cudaMallocFromPoolAsync(&memory, bytes, pool_, nullptr) : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(cudaGetLastError());
      throw_input_error("the GPU cannot allocate {}, with {} free; use more GPUs, or --device cpu",
                        format_bytes(static_cast<double>(bytes)), format_bytes(get_free_memory()));
    }
    check_status(status);
    // A failure to free is sticky, so the next checked call reports it.
    std::shared_ptr<double> owner(static_cast<double*>(memory), [is_pooled](double* data) {
      static_cast<void>(is_pooled ? cudaFreeAsync(data, nullptr) : cudaFree(data));
    });
    check_status(cudaMemsetAsync(memory, 0, bytes, nullptr));
    return owner;
  }

  void upload(View host, MutableView target) override { transfer(host, target, cudaMemcpyHostToDevice); }
  void download(View source, MutableView host) override { transfer(source, host, cudaMemcpyDeviceToHost); }
  void copy(Operand source, MutableView target) override { assign_scaled(1, source, target); }
  void scale(MutableView target, double factor) override { assign_scaled(factor, target, target); }

  void gemm(double alpha, Operand a, Operand b, double beta, MutableView c) override {
    if (c.empty()) return;
    check_status(cublasDgemm_64(blas_, to_cublas(a.op), to_cublas(b.op), c.rows(), c.cols(), a.cols(), &alpha,
                                a.view.data(), get_stride(a.view), b.view.data(), get_stride(b.view), &beta, c.data(),
                                get_stride(c)));
  }

  void syrk(double alpha, Operand a, double beta, MutableView c) override {
    if (c.empty()) return;
    check_status(cublasDsyrk_64(blas_, lower, to_cublas(a.op), c.rows(), a.cols(), &alpha, a.view.data(),
                                get_stride(a.view), &beta, c.data(), get_stride(c)));
  }

  void solve_triangular(Side side, Operand l, MutableView b) override {
    if (b.empty()) return;
    check_status(cublasDtrsm_64(blas_, to_cublas(side), lower, to_cublas(l.op), CUBLAS_DIAG_NON_UNIT, b.rows(),
                                b.cols(), &one, l.view.data(), get_stride(l.view), b.data(), get_stride(b)));
  }

  void multiply_triangular(Side side, Operand l, MutableView b) override {
    if (b.empty()) return;
    // Out of place, cuBLAS runs this as one parallel product.
    const linalg::BackendMatrix source(*this, b.rows(), b.cols());
    copy(b, source.view());
    check_status(cublasDtrmm_64(blas_, to_cublas(side), lower, to_cublas(l.op), CUBLAS_DIAG_NON_UNIT, b.rows(),
                                b.cols(), &one, l.view.data(), get_stride(l.view), source.view().data(),
                                get_stride(source.view()), b.data(), get_stride(b)));
  }

  bool factorize_cholesky(MutableView a) override {
    if (a.empty()) return true;
    std::size_t device_bytes = 0;
    std::size_t host_bytes = 0;
    check_status(cusolverDnXpotrf_bufferSize(solver_, nullptr, lower, a.rows(), CUDA_R_64F, a.data(), get_stride(a),
                                             CUDA_R_64F, &device_bytes, &host_bytes));
    const auto workspace = allocate(static_cast<Index>(device_bytes / sizeof(double)) + 1);
    const auto device_info = allocate(1);
    std::vector<std::byte> host_workspace(host_bytes);
    check_status(cusolverDnXpotrf(solver_, nullptr, lower, a.rows(), CUDA_R_64F, a.data(), get_stride(a), CUDA_R_64F,
                                  workspace.get(), device_bytes, host_workspace.data(), host_bytes,
                                  reinterpret_cast<int*>(device_info.get())));
    int info = 0;
    check_status(cudaMemcpy(&info, device_info.get(), sizeof info, cudaMemcpyDeviceToHost));
    return info == 0 &&
           std::ranges::all_of(get_diagonal(a), [](double pivot) { return std::isfinite(pivot) && pivot > 0; });
  }

  // The blocks are small, so these two use BLAS 3 on a square copy. They overwrite the upper triangle.

  void invert_triangular(MutableView l) override {
    const linalg::BackendMatrix inverse = make_identity(l.rows());
    solve_triangular(Side::left, l, inverse.view());
    copy(inverse.view(), l);
  }

  void compute_triangular_gram(MutableView l) override {
    const linalg::BackendMatrix triangle = make_identity(l.rows());
    multiply_triangular(Side::left, l, triangle.view());
    syrk(1, linalg::transpose(triangle.view()), 0, l);
  }

 private:
  static void transfer(View source, MutableView target, cudaMemcpyKind direction) {
    if (source.empty()) return;
    const std::size_t column_bytes = source.rows() * sizeof(double);
    if (source.cols() == 1 || (source.stride() == source.rows() && target.stride() == target.rows())) {
      check_status(cudaMemcpy(target.data(), source.data(), column_bytes * source.cols(), direction));
      return;
    }
    check_status(cudaMemcpy2D(target.data(), target.stride() * sizeof(double), source.data(),
                              source.stride() * sizeof(double), column_bytes, source.cols(), direction));
  }

  void assign_scaled(double factor, Operand source, MutableView target) {
    if (target.empty()) return;
    check_status(cublasDgeam_64(blas_, to_cublas(source.op), CUBLAS_OP_N, target.rows(), target.cols(), &factor,
                                source.view.data(), get_stride(source.view), &zero, target.data(), get_stride(target),
                                target.data(), get_stride(target)));
  }

  linalg::BackendMatrix make_identity(Index order) {
    linalg::BackendMatrix identity(*this, order, order);
    const Vector ones(order, 1);
    upload({ones.data(), 1, order}, {identity.view().data(), 1, order, order + 1});
    return identity;
  }

  device::DeviceProperties properties_;
  cudaMemPool_t pool_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  cusolverDnHandle_t solver_ = nullptr;
};

}  // namespace
}  // namespace posterium::backend::cuda

extern "C" [[gnu::visibility("default")]] posterium::backend::device::Runtime* posterium_create_runtime(int node_rank) {
  int device_count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&device_count); status != cudaSuccess) {
    posterium::throw_input_error("CUDA finds no GPU: {}", cudaGetErrorString(status));
  }
  // It is never destroyed, as CUDA may have shut down before static destructors run.
  return new posterium::backend::cuda::CudaRuntime(node_rank % device_count);
}
