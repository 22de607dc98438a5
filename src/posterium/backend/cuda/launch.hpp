#pragma once

#include <cuda_runtime_api.h>

#include "posterium/backend/device/kernels/all.hpp"

namespace posterium::backend::cuda {

/// Starts `body` on the default stream.
cudaError_t launch_kernel(const device::KernelBody& body);

/// Fails if the module has no machine code for the current device.
cudaError_t check_kernel_image();

}  // namespace posterium::backend::cuda
