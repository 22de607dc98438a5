#pragma once

#include <string>

#include "posterium/backend/device/kernels/all.hpp"
#include "posterium/linalg/dense_backend.hpp"

namespace posterium::backend::device {

struct DeviceProperties {
  std::string uuid;
  double flop_rate = 0;  ///< Of double-precision GEMM, in flop/s.
  /// The side of the tiles that keep the device busy; a power of two.
  Index tile_length = 0;
};

/// What a loadable module provides for one device: memory, BLAS, and a way to launch kernel bodies. Operations may be
/// asynchronous, but take effect in order, and transfers have finished with their host memory when they return. One
/// thread calls it at a time. Failures throw `Error`.
class Runtime : public linalg::DenseBackend {
 public:
  bool is_host() const final { return false; }
  void run_tasks(Index task_count, const std::function<void(Index)>& task, Schedule /*schedule*/) final {
    for (Index index = 0; index < task_count; ++index) task(index);
  }
  void add_squared_row_norms(View a, std::span<double> host) final {
    constexpr Index run_length = 256;
    const linalg::BackendMatrix sums(*this, a.rows(), ceil_div(a.cols(), run_length));
    launch(SumColumnRuns{a, run_length, true, 1, sums.view()});
    const Matrix partial_sums = copy_to_host(sums.view());
    for (Index j = 0; j < partial_sums.cols(); ++j)
      add_scaled(1, as_column(partial_sums.col(j)), as_mutable_column(host));
  }

  virtual const DeviceProperties& get_properties() const = 0;
  /// The bytes that `allocate` can still provide.
  virtual double get_free_memory() = 0;
  virtual void launch(const KernelBody& body) = 0;
};

/// A module exports this function under `runtime_factory_name`. It returns a runtime on the device with index
/// `node_rank` modulo the device count, which lives until the process ends, or throws `Error` if there is none.
using RuntimeFactory = Runtime*(int node_rank);
inline constexpr const char* runtime_factory_name = "posterium_create_runtime";

}  // namespace posterium::backend::device
