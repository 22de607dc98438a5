#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/parallel/context.hpp"

namespace posterium::backend {

/// The nominal GEMM rate of one core, in flop/s, by which the CPU is compared with a GPU.
inline constexpr double core_flop_rate = 4e10;
/// The time to load the CUDA module and create a context.
inline constexpr double accelerator_startup_seconds = 1.5;

/// Returns this rank's GPU, chosen by its rank within the node, for work that takes `cpu_seconds` without one. Returns
/// null if `context.device` is `cpu`; or if it is `automatic`, and the work is too short or some rank has no GPU, or
/// POSTERIUM_CUDA_MODULE is unset. For
/// `cuda`, a missing GPU is an input error. Collective.
Backend* find_accelerator(const parallel::Context& context, double cpu_seconds);

/// The number of GPUs that the ranks of `context` use together; zero unless it has chosen them. Collective.
Index count_gpus(const parallel::Context& context);

}  // namespace posterium::backend
