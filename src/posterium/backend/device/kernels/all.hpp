#pragma once

#include <variant>

#include "posterium/backend/device/kernels/gradient.hpp"
#include "posterium/backend/device/kernels/network.hpp"
#include "posterium/backend/device/kernels/reduction.hpp"

namespace posterium::backend::device {

/// Every body that a runtime must be able to launch.
using KernelBody = std::variant<FillExpression, SumDerivatives, SumColumnRuns, RecurseDense<false>, RecurseDense<true>,
                                MultiplyPixels, AdvanceConvolution<false>, AdvanceConvolution<true>, AveragePixels>;

}  // namespace posterium::backend::device
