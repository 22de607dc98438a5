#pragma once

#include "posterium/kernels/kernel.hpp"
#include "posterium/parallel/context.hpp"

namespace posterium::gp {

/// Writes K(a, b) to `path` in row blocks, so the matrix may be larger than memory. The rows of `a` and `b` are this
/// rank's points, in kernel coordinates. Collective.
void write_kernel_matrix(parallel::Context& context, const kernels::Kernel& kernel, View a, View b,
                         const std::string& path);

}  // namespace posterium::gp
