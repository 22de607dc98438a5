#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/backend/device/runtime.hpp"

namespace posterium::backend::device {

/// The back end of an accelerator, on any `Runtime`.
class DeviceBackend final : public Backend {
 public:
  /// `sharing_rank_count` ranks use this device, and divide its memory equally.
  DeviceBackend(Runtime& runtime, int sharing_rank_count);

  linalg::DenseBackend& get_dense() override { return runtime_; }
  std::optional<DeviceResources> get_device_resources() override;
  std::unique_ptr<KernelEvaluator> make_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                         View col_points) override;
  /// Runs on the CPU.
  bool regress_neighborhoods(const NeighborhoodBatch& batch, linalg::SparseMatrix& inverse_factor) override {
    return get_cpu_backend().regress_neighborhoods(batch, inverse_factor);
  }

 private:
  Runtime& runtime_;
  int sharing_rank_count_;
  double memory_quota_;
};

}  // namespace posterium::backend::device
