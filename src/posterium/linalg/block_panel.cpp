#include "posterium/linalg/block_panel.hpp"

#include "posterium/linalg/broadcast_queue.hpp"

namespace posterium::linalg {

BlockPanel::BlockPanel(const DistributedMatrix& a) : layout_(a) {
  a.get_comm().run_collectively([&] {
    const Index block_length = a.get_row_axis().block_length;
    row_storage_ = BackendMatrix(a.get_backend(), block_length, a.get_row_axis().get_local_size());
    col_storage_ = BackendMatrix(a.get_backend(), block_length, a.get_col_axis().get_local_size());
  });
}

MutableView BlockPanel::view_for_rows(Range rows) const {
  const MutableView storage = row_storage_.view();
  return MutableView(storage.data(), height_, storage.cols()).col_block(layout_.get_row_axis().to_local(rows));
}

MutableView BlockPanel::view_for_cols(Range cols) const {
  const MutableView storage = col_storage_.view();
  return MutableView(storage.data(), height_, storage.cols()).col_block(layout_.get_col_axis().to_local(cols));
}

void BlockPanel::broadcast(Range rows, int root_col, Range cols, int root_row) {
  DenseBackend& backend = layout_.get_backend();
  const ProcessGrid& grid = layout_.get_grid();
  const CyclicAxis& row_axis = layout_.get_row_axis();
  const CyclicAxis& col_axis = layout_.get_col_axis();
  BroadcastQueue queue(backend);
  queue.start_broadcast(view_for_rows(rows), root_col, grid.get_row_comm());
  queue.start_broadcast(view_for_cols(cols), root_row, grid.get_col_comm());
  queue.wait_all();

  // The owner of a diagonal block now has its part of W along one axis, and broadcasts it along the other.
  for (const Range block : split_into_chunks(rows, row_axis.block_length)) {
    if (!col_axis.is_local(block.begin)) continue;
    if (row_axis.is_local(block.begin)) backend.copy(view_for_rows(block), view_for_cols(block));
    queue.start_broadcast(view_for_cols(block), row_axis.get_owner(block.begin), grid.get_col_comm());
  }
  for (const Range block : split_into_chunks(cols, col_axis.block_length)) {
    if (!row_axis.is_local(block.begin)) continue;
    if (col_axis.is_local(block.begin)) backend.copy(view_for_cols(block), view_for_rows(block));
    queue.start_broadcast(view_for_rows(block), col_axis.get_owner(block.begin), grid.get_row_comm());
  }
  queue.wait_all();
}

void BlockPanel::subtract_gram(Range skipped, DistributedMatrix& a) const {
  DenseBackend& backend = a.get_backend();
  std::vector<Tile> tiles;
  for (const Range cols : a.get_col_axis().list_local_blocks()) {
    if (skipped.contains(cols.begin)) continue;
    for (const Range side : {Range{0, skipped.begin}, Range{skipped.end, a.get_row_axis().extent}}) {
      const Range below{std::max(side.begin, cols.end), side.end};
      for (const Range rows : split_into_tasks(backend, a.get_row_axis(), below, 8)) tiles.push_back({rows, cols});
    }
  }
  // The small diagonal blocks come last, where they balance the threads.
  for (const Range block : a.list_diagonal_blocks()) {
    if (!skipped.contains(block.begin)) tiles.push_back({block, block});
  }
  const auto update_tile = [&](Index index) {
    const Tile& tile = tiles[index];
    if (tile.is_on_diagonal()) {
      backend.syrk(-1, transpose(view_for_cols(tile.cols)), 1, a[tile]);
    } else {
      backend.gemm(-1, transpose(view_for_rows(tile.rows)), view_for_cols(tile.cols), 1, a[tile]);
    }
  };
  backend.run_tasks(std::ssize(tiles), update_tile, Schedule::dynamic);
}

std::vector<Range> split_into_tasks(const DenseBackend& backend, const CyclicAxis& axis, Range range,
                                    Index block_count) {
  return split_into_chunks(range,
                           backend.is_host() ? block_count * axis.block_length * axis.process_count : axis.extent);
}

}  // namespace posterium::linalg
