#pragma once

#include "library/support.hpp"
#include "posterium/backend/accelerator.hpp"

namespace posterium::tests {

/// Compares the accelerator backend with the CPU backend. The tests run on the module that POSTERIUM_CUDA_MODULE names,
/// or else on a GPU, and are skipped if there is none.
class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    device_context.device = parallel::Device::cuda;
    device_context.max_replicated_order = 0;
    cpu_context.device = parallel::Device::cpu;
    try {
      accelerator = backend::find_accelerator(device_context, 0);
    } catch (const Error& error) {
      GTEST_SKIP() << "There is no usable GPU: " << error.what();
    }
  }

  linalg::DenseBackend& get_dense() const { return accelerator->get_dense(); }

  backend::Backend* accelerator = nullptr;
  parallel::Context device_context{get_comm()};
  parallel::Context cpu_context{get_comm()};
};

}  // namespace posterium::tests
