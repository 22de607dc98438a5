#include "posterium/grid/interpolation.hpp"

namespace posterium::grid {
namespace {

linalg::SparsityPattern make_stencil_pattern(const parallel::Communicator& comm, const Grid& grid,
                                             std::span<const double> first_nodes) {
  const std::vector<Index> offsets = grid.list_stencil_offsets();
  linalg::SparsityPatternBuilder builder(comm.share(grid.get_node_count()), std::ssize(first_nodes),
                                         std::ssize(offsets));
  for (Index i = 0; i < std::ssize(first_nodes); ++i) {
    for (const Index offset : offsets) builder.add_entry(i, static_cast<Index>(first_nodes[i]) + offset);
  }
  return std::move(builder).build_pattern(comm);
}

}  // namespace

Interpolation::Interpolation(const parallel::Communicator& comm, const Grid& grid, View stencils)
    : pattern_(make_stencil_pattern(comm, grid, stencils.col(0))),
      weights_(pattern_, make_transposed(stencils.col_block({1, stencils.cols()}))) {}

}  // namespace posterium::grid
