#pragma once

#include "posterium/backend/kernel_evaluator.hpp"
#include "posterium/kernels/kernel.hpp"

namespace posterium::backend {

/// An evaluator on cache-sized tiles, on all threads. The points must outlive it.
std::unique_ptr<KernelEvaluator> make_cpu_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                           View col_points);

}  // namespace posterium::backend
