#include "posterium/gp/kernel_matrix.hpp"

#include "posterium/backend/accelerator.hpp"
#include "posterium/backend/kernel_blocks.hpp"
#include "posterium/io/table_writer.hpp"
#include "posterium/io/validation.hpp"
#include "posterium/parallel/agreement.hpp"

namespace posterium::gp {

void write_kernel_matrix(parallel::Context& context, const kernels::Kernel& kernel, View a, View b,
                         const std::string& path) {
  parallel::require_agreement(context.comm, {{"path", path}});
  const Index coordinate_count =
      kernel.network ? io::get_column_count(context.comm, a) : kernel.inputs.back().coordinates.end;
  const Matrix global_a = context.comm.all_gather_rows(io::check_matrix(context.comm, a, coordinate_count, "a"));
  const Matrix global_b = context.comm.all_gather_rows(io::check_matrix(context.comm, b, coordinate_count, "b"));
  if (global_a.rows() == 0 || global_b.rows() == 0)
    throw_input_error("the kernel matrix would be empty: its inputs have {} and {} rows", global_a.rows(),
                      global_b.rows());
  // Writing takes longer than computing, so only --device cuda uses a GPU.
  backend::Backend* accelerator = backend::find_accelerator(context, 0);
  context.has_chosen_gpu |= accelerator != nullptr;
  backend::KernelBlocks blocks(accelerator, kernel, global_a, global_b);
  io::write_table(context, path, global_a.rows(), global_b.rows(), {},
                  [&](Range rows) { return blocks.compute_block({rows, {0, global_b.rows()}}); });
}

}  // namespace posterium::gp
