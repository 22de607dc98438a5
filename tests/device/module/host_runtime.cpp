// A device module that runs on the host, so that machines with no GPU test the device backend and the kernel bodies.
// Device memory is accessible only during the module's calls, a guard region of NaN follows each allocation, and each
// view is checked to be in the expected memory space.

#include <sys/mman.h>

#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "posterium/backend/device/runtime.hpp"
#include "posterium/core/text.hpp"

namespace posterium::tests {
namespace {

using linalg::Operand;
using linalg::Side;

class HostRuntime final : public backend::device::Runtime {
 public:
  HostRuntime() {
    if (const char* bytes = std::getenv("POSTERIUM_TEST_DEVICE_BYTES")) free_bytes_ = std::strtod(bytes, nullptr);
    arena_ =
        static_cast<double*>(mmap(nullptr, arena_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (arena_ == MAP_FAILED) throw std::bad_alloc();
  }

  const backend::device::DeviceProperties& get_properties() const override { return properties_; }
  Index get_max_block_length() const override { return 128; }
  double get_free_memory() override { return free_bytes_; }

  std::shared_ptr<double> allocate(Index count) override {
    const auto bytes = static_cast<double>(count * sizeof(double));
    if (bytes > free_bytes_) throw_input_error("the GPU cannot allocate {}", format_bytes(bytes));
    if ((used_count_ + count + guard_count) * sizeof(double) > arena_bytes) throw std::bad_alloc();
    double* data = arena_ + used_count_;
    used_count_ += count + guard_count;
    free_bytes_ -= bytes;
    ++live_count_;
    run_on_device({}, [&] {
      std::fill_n(data, count, 0);
      std::fill_n(data + count, guard_count, NAN);
    });
    return {data, [this, count, bytes](double* freed) {
              run_on_device({}, [&] { std::fill_n(freed, count, NAN); });
              free_bytes_ += bytes;
              if (freed + count + guard_count == arena_ + used_count_) used_count_ -= count + guard_count;
              if (--live_count_ == 0) used_count_ = 0;
            }};
  }

  void launch(const backend::device::KernelBody& body) override {
    const auto run_threads = [](const auto& arguments) {
      const auto [x_count, y_count] = arguments.get_thread_counts();
      for (Index y = y_count - 1; y >= 0; --y) {
        for (Index x = 0; x < x_count; ++x) arguments(x, y);
      }
    };
    run_on_device({}, [&] { std::visit(run_threads, body); });
  }

  void upload(View host, MutableView target) override {
    require_memory_space(host, false);
    run_on_device({target}, [&] { host_.upload(host, target); });
  }
  void download(View source, MutableView host) override {
    require_memory_space(host, false);
    run_on_device({source}, [&] { host_.download(source, host); });
  }
  void copy(Operand source, MutableView target) override {
    run_on_device({source.view, target}, [&] { host_.copy(source, target); });
  }
  void scale(MutableView target, double factor) override {
    run_on_device({target}, [&] { host_.scale(target, factor); });
  }
  void gemm(double alpha, Operand a, Operand b, double beta, MutableView c) override {
    run_on_device({a.view, b.view, c}, [&] { host_.gemm(alpha, a, b, beta, c); });
  }
  void syrk(double alpha, Operand a, double beta, MutableView c) override {
    run_on_device({a.view, c}, [&] { host_.syrk(alpha, a, beta, c); });
  }
  void solve_triangular(Side side, Operand l, MutableView b) override {
    run_on_device({l.view, b}, [&] { host_.solve_triangular(side, l, b); });
  }
  void multiply_triangular(Side side, Operand l, MutableView b) override {
    run_on_device({l.view, b}, [&] { host_.multiply_triangular(side, l, b); });
  }
  bool factorize_cholesky(MutableView a) override {
    bool is_positive_definite = false;
    run_on_device({a}, [&] { is_positive_definite = host_.factorize_cholesky(a); });
    return is_positive_definite;
  }
  void invert_triangular(MutableView l) override {
    run_on_device({l}, [&] { host_.invert_triangular(l); });
  }
  void compute_triangular_gram(MutableView l) override {
    run_on_device({l}, [&] { host_.compute_triangular_gram(l); });
  }

 private:
  static constexpr std::size_t arena_bytes = std::size_t{4} << 30;
  static constexpr Index guard_count = 64;

  void require_memory_space(View view, bool expects_device) const {
    const bool is_device = std::less_equal()(static_cast<const double*>(arena_), view.data()) &&
                           std::less()(view.data(), static_cast<const double*>(arena_ + used_count_));
    if (!view.empty() && is_device != expects_device) throw std::logic_error("a view is in the wrong memory");
  }

  void run_on_device(std::initializer_list<View> device_views, const std::function<void()>& operation) {
    for (const View view : device_views) require_memory_space(view, true);
    const std::size_t bytes = used_count_ * sizeof(double);
    mprotect(arena_, bytes, PROT_READ | PROT_WRITE);
    operation();
    mprotect(arena_, bytes, PROT_NONE);
  }

  backend::device::DeviceProperties properties_{"host", 1e13, 64};
  linalg::DenseBackend& host_ = linalg::get_host_backend();
  double* arena_ = nullptr;
  Index used_count_ = 0;
  Index live_count_ = 0;
  double free_bytes_ = 2e9;
};

}  // namespace
}  // namespace posterium::tests

extern "C" posterium::backend::device::Runtime* posterium_create_runtime(int /*node_rank*/) {
  static posterium::tests::HostRuntime runtime;
  return &runtime;
}
