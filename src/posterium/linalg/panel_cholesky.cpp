#include "posterium/linalg/panel_cholesky.hpp"

#include "posterium/linalg/block_panel.hpp"
#include "posterium/linalg/broadcast_queue.hpp"

namespace posterium::linalg::panel_cholesky {
namespace {

std::vector<Range> list_blocks(const CyclicAxis& axis) {
  return split_into_chunks({0, axis.extent}, axis.block_length);
}

/// Copies the local rows of `tile`, whose columns are one block, to every rank of `comm` from its rank `root`.
BackendMatrix broadcast_tile(const DistributedMatrix& a, Tile tile, Index row_count, int root,
                             const parallel::Communicator& comm) {
  BackendMatrix values(a.get_backend(), row_count, tile.cols.size());
  if (comm.rank() == root) a.get_backend().copy(a[tile], values.view());
  BroadcastQueue queue(a.get_backend());
  queue.start_broadcast(values.view(), root, comm);
  queue.wait_all();
  return values;
}

/// Returns the diagonal block on the ranks of its grid column, and nothing on the others.
BackendMatrix broadcast_pivot(const DistributedMatrix& l, Range pivot) {
  if (!l.get_col_axis().is_local(pivot.begin)) return {};
  return broadcast_tile(l, {pivot, pivot}, pivot.size(), l.get_row_axis().get_owner(pivot.begin),
                        l.get_grid().get_col_comm());
}

/// Makes the transpose of `tile`, whose columns are one block, the panel on every rank.
void load_panel(const DistributedMatrix& a, Tile tile, BlockPanel& panel) {
  panel.set_height(tile.cols.size());
  if (a.get_col_axis().is_local(tile.cols.begin))
    a.get_backend().copy(transpose(a[tile]), panel.view_for_rows(tile.rows));
  panel.broadcast(tile.rows, a.get_col_axis().get_owner(tile.cols.begin), {}, 0);
}

}  // namespace

bool factorize(DistributedMatrix& a) {
  DenseBackend& backend = a.get_backend();
  BlockPanel panel(a);
  for (const Range pivot : list_blocks(a.get_row_axis())) {
    const bool is_owner = a.get_owner({pivot, pivot}) == a.get_comm().rank();
    if (a.get_comm().any(is_owner && !backend.factorize_cholesky(a[{pivot, pivot}]))) return false;
    const Tile below{{pivot.end, a.get_row_axis().extent}, pivot};
    backend.solve_triangular(Side::right, transpose(broadcast_pivot(a, pivot).view()), a[below]);
    load_panel(a, below, panel);
    panel.subtract_gram({0, pivot.end}, a);
  }
  return true;
}

// Block substitution. The unknowns are few, so each block of them is reduced on the host.
Matrix solve_lower(Op op, const DistributedMatrix& l, View b) {
  DenseBackend& backend = l.get_backend();
  const Index n = b.rows();
  const CyclicAxis& axis = op == Op::no_transpose ? l.get_col_axis() : l.get_row_axis();
  const BackendMatrix local_x(backend, axis.get_local_size(), b.cols());
  Matrix x(n, b.cols());
  std::vector<Range> pivots = list_blocks(axis);
  if (op == Op::transpose) std::ranges::reverse(pivots);
  for (const Range pivot : pivots) {
    const Range solved = op == Op::no_transpose ? Range{0, pivot.begin} : Range{pivot.end, n};
    const View coupling = op == Op::no_transpose ? l[{pivot, solved}] : l[{solved, pivot}];
    const BackendMatrix workspace(backend, pivot.size(), b.cols());
    if (!coupling.empty())
      backend.gemm(-1, {coupling, op}, local_x.view().row_block(axis.to_local(solved)), 0, workspace.view());
    Matrix block = backend.copy_to_host(workspace.view());
    const int owner = l.get_owner({pivot, pivot});
    l.get_comm().sum_to_rank(owner, block.flat());
    if (l.get_comm().rank() == owner) {
      add_scaled(1, b.row_block(pivot), block);
      backend.upload(block, workspace.view());
      backend.solve_triangular(Side::left, {l[{pivot, pivot}], op}, workspace.view());
      backend.download(workspace.view(), block);
    }
    l.get_comm().broadcast(block.flat(), owner);
    copy(block, x.row_block(pivot));
    if (axis.is_local(pivot.begin)) backend.upload(block, local_x.view().row_block(axis.to_local(pivot)));
  }
  return x;
}

void whiten_rows(const DistributedMatrix& l, DistributedMatrix& b) {
  DenseBackend& backend = l.get_backend();
  const Range all_rows{0, b.get_row_axis().extent};
  BlockPanel panel(l);
  for (const Range pivot : list_blocks(l.get_col_axis())) {
    const Range trailing{pivot.end, l.get_col_axis().extent};
    backend.solve_triangular(Side::right, transpose(broadcast_pivot(l, pivot).view()), b[{all_rows, pivot}]);
    const BackendMatrix solved = broadcast_tile(b, {all_rows, pivot}, b.get_row_axis().get_local_size(),
                                                b.get_col_axis().get_owner(pivot.begin), b.get_grid().get_row_comm());
    load_panel(l, {trailing, pivot}, panel);
    backend.gemm(-1, solved.view(), panel.view_for_cols(trailing), 1, b[{all_rows, trailing}]);
  }
}

void subtract_gram(const DistributedMatrix& b, DistributedMatrix& c) {
  BlockPanel panel(c);
  for (const Range cols : list_blocks(b.get_col_axis())) {
    load_panel(b, {{0, b.get_row_axis().extent}, cols}, panel);
    panel.subtract_gram({}, c);
  }
}

}  // namespace posterium::linalg::panel_cholesky
