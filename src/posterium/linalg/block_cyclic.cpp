#include "posterium/linalg/block_cyclic.hpp"

#include <limits>

#include "posterium/linalg/fortran.hpp"

namespace posterium::linalg {
namespace {

/// Divides every block length. A few tiles of this size stay in the level-2 cache.
constexpr Index min_block_length = 64;

/// Columns start an odd number of cache lines apart, so that they do not compete for one cache set.
Index pad_row_count(Index rows) { return round_up(rows, 8) | 8; }

/// This rank's term of (diagonal_weight · diag(A) + the strict lower triangle of A) B.
Matrix multiply_triangle(const DistributedMatrix& a, double diagonal_weight, View b) {
  DenseBackend& backend = a.get_backend();
  const CyclicAxis& col_axis = a.get_col_axis();
  const BackendMatrix local_b(backend, take_rows(b, col_axis.list_local_indices()));
  const BackendMatrix product(backend, b.rows(), b.cols());
  Matrix result(b.rows(), b.cols());
  const Index strip_length = backend.is_host() ? min_block_length : col_axis.block_length;
  const std::vector<Range> strips = a.get_row_axis().list_local_ranges(strip_length);
  const auto multiply_strip = [&](Index index) {
    const Range rows = strips[index];
    const MutableView sums = product.view().row_block(rows);
    if (col_axis.is_local(rows.begin)) {
      backend.copy(local_b.view().row_block(col_axis.to_local(rows)), sums);
      backend.multiply_triangular(Side::left, a[{rows, rows}], sums);
      Vector excess = backend.get_diagonal(a[{rows, rows}]);
      scale(as_mutable_column(excess), diagonal_weight - 1);
      add_row_scaled(excess, b.row_block(rows), result.row_block(rows));
    }
    const Range left{0, rows.begin};
    backend.gemm(1, a[{rows, left}], local_b.view().row_block(col_axis.to_local(left)), 1, sums);
  };
  backend.run_tasks(std::ssize(strips), multiply_strip, Schedule::cyclic);
  add_scaled(1, backend.copy_to_host(product.view()), result);
  return result;
}

}  // namespace

Index choose_block_length(const DenseBackend& backend, Index order, int rank_count) {
  const Index max_length = backend.get_max_block_length();
  const Index step = std::max(min_block_length, max_length / 4);
  const Index step_count = order / (step * 8 * std::max(2, GridShape(rank_count).cols)) + 1;
  return std::min(step * step_count, max_length);
}

Index get_max_local_size(const DenseBackend& backend, Index order, int rank_count) {
  const GridShape shape(rank_count);
  const Index block_length = choose_block_length(backend, order, rank_count);
  return pad_row_count(CyclicAxis{order, block_length, shape.rows}.get_local_size()) *
         CyclicAxis{order, block_length, shape.cols}.get_local_size();
}

bool fits_scalapack_indices(const DenseBackend& backend, Index order, int rank_count) {
  return rank_count == 1 || !backend.is_host() ||
         get_max_local_size(backend, order, rank_count) <= std::numeric_limits<int>::max();
}

DistributedMatrix::DistributedMatrix(const ProcessGrid& grid, DenseBackend& backend, Index rows, Index cols,
                                     Index block_length)
    : grid_(&grid),
      backend_(&backend),
      row_axis_{rows, block_length, grid.get_col_comm().size(), grid.get_col_comm().rank()},
      col_axis_{cols, block_length, grid.get_row_comm().size(), grid.get_row_comm().rank()} {
  get_comm().run_collectively([&] {
    storage_ = BackendMatrix(backend, pad_row_count(row_axis_.get_local_size()), col_axis_.get_local_size());
  });
}

std::vector<Tile> DistributedMatrix::list_tiles(Index max_length) const {
  const Index block_length = row_axis_.block_length;
  const Index length = max_length >= block_length ? block_length : std::gcd(max_length, block_length);
  std::vector<Tile> tiles;
  const std::vector<Range> row_ranges = row_axis_.list_local_ranges(length);
  for (const Range cols : col_axis_.list_local_ranges(length)) {
    for (const Range rows : row_ranges) tiles.push_back({rows, cols});
  }
  return tiles;
}

std::vector<Tile> DistributedMatrix::list_lower_tiles(Index max_length) const {
  std::vector<Tile> tiles = list_tiles(max_length);
  std::erase_if(tiles, [](const Tile& tile) { return tile.rows.begin < tile.cols.begin; });
  return tiles;
}

std::vector<Range> DistributedMatrix::list_diagonal_blocks() const {
  std::vector<Range> blocks = row_axis_.list_local_blocks();
  std::erase_if(blocks, [&](Range block) { return !col_axis_.is_local(block.begin); });
  return blocks;
}

std::array<int, 9> DistributedMatrix::make_descriptor() const {
  const auto to_int = [](Index value) { return *FortranInt(value); };
  const int block = to_int(row_axis_.block_length);
  return {1, grid_->get_blacs_context(),    to_int(row_axis_.extent), to_int(col_axis_.extent), block, block, 0,
          0, to_int(storage_.view().rows())};
}

Matrix multiply_lower(const DistributedMatrix& l, View b) {
  Matrix result = multiply_triangle(l, 1, b);
  l.get_comm().sum_in_place(result.flat());
  return result;
}

// A = T + Tᵀ, where T is the lower triangle with half the diagonal.
Matrix compute_quadratic_form(const DistributedMatrix& a, View b) {
  Matrix form = multiply_matrices(transpose(b), multiply_triangle(a, 0.5, b));
  a.get_comm().sum_in_place(form.flat());
  add_scaled(1, make_transposed(form), form);
  return form;
}

Vector compute_squared_row_norms(const DistributedMatrix& a) {
  Vector norms(a.get_row_axis().extent);
  const std::vector<Range> strips = a.get_row_axis().list_local_blocks();
  const auto sum_strip = [&](Index index) {
    const Range rows = strips[index];
    a.get_backend().add_squared_row_norms(a[{rows, {0, a.get_col_axis().extent}}],
                                          std::span(norms).subspan(rows.begin, rows.size()));
  };
  a.get_backend().run_tasks(std::ssize(strips), sum_strip, Schedule::cyclic);
  a.get_comm().sum_in_place(norms);
  return norms;
}

}  // namespace posterium::linalg
