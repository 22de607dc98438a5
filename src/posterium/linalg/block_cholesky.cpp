// One rank calls its back end directly, and several ranks call ScaLAPACK if it can address the matrix.

#include "posterium/linalg/block_cholesky.hpp"

#include <cmath>

#include "posterium/linalg/fortran.hpp"
#include "posterium/linalg/panel_cholesky.hpp"

namespace posterium::linalg {
namespace {

constexpr double one = 1;
constexpr double minus_one = -1;

bool is_serial(const DistributedMatrix& a) { return a.get_comm().size() == 1; }

bool needs_panels(const DistributedMatrix& a) { return !is_serial(a) && !a.get_backend().is_host(); }

void solve_in_place(Side side, Op op, const DistributedMatrix& l, DistributedMatrix& b) {
  const MutableView local_b = b.get_local_view();
  if (!is_serial(l)) {
    pdtrsm_(side == Side::left ? "L" : "R", "L", op == Op::no_transpose ? "N" : "T", "N",
            FortranInt(b.get_row_axis().extent), FortranInt(b.get_col_axis().extent), &one, l.get_local_view().data(),
            FortranInt(1), FortranInt(1), l.make_descriptor().data(), local_b.data(), FortranInt(1), FortranInt(1),
            b.make_descriptor().data());
    return;
  }
  // The rows of BL⁻ᵀ are independent, so threads need not synchronize.
  DenseBackend& backend = l.get_backend();
  const bool splits_rows = backend.is_host() && side == Side::right && local_b.rows() >= 64L * get_thread_count();
  const Index task_count = splits_rows ? get_thread_count() : 1;
  const auto solve_rows = [&](Index task) {
    backend.solve_triangular(side, {l.get_local_view(), op},
                             local_b.row_block(get_even_partition(local_b.rows(), task_count, task)));
  };
  backend.run_tasks(task_count, solve_rows, Schedule::cyclic);
}

}  // namespace

bool factorize_cholesky(DistributedMatrix& a) {
  if (is_serial(a)) return a.get_backend().factorize_cholesky(a.get_local_view());
  if (needs_panels(a)) return panel_cholesky::factorize(a);
  int info = 0;
  pdpotrf_("L", FortranInt(a.get_row_axis().extent), a.get_local_view().data(), FortranInt(1), FortranInt(1),
           a.make_descriptor().data(), &info, 1);
  return !a.get_comm().any(info != 0) && std::isfinite(compute_log_determinant(a));
}

double compute_log_determinant(const DistributedMatrix& l) {
  double sum = 0;
  for (const Range block : l.list_diagonal_blocks()) {
    for (const double pivot : l.get_backend().get_diagonal(l[{block, block}])) sum += 2 * std::log(pivot);
  }
  return l.get_comm().sum(sum);
}

Matrix solve_lower(Op op, const DistributedMatrix& l, View b) {
  if (needs_panels(l)) return panel_cholesky::solve_lower(op, l, b);
  DistributedMatrix distributed = l.make_similar(b.rows(), b.cols());
  const std::vector<Tile> tiles = distributed.list_tiles(l.get_row_axis().block_length);
  for (const Tile& tile : tiles) l.get_backend().upload(b.block(tile.rows, tile.cols), distributed[tile]);
  solve_in_place(Side::left, op, l, distributed);
  Matrix x(b.rows(), b.cols());
  for (const Tile& tile : tiles) l.get_backend().download(distributed[tile], x.block(tile.rows, tile.cols));
  l.get_comm().sum_in_place(x.flat());
  return x;
}

void whiten_rows(const DistributedMatrix& l, DistributedMatrix& b) {
  if (needs_panels(l)) {
    panel_cholesky::whiten_rows(l, b);
  } else {
    solve_in_place(Side::right, Op::transpose, l, b);
  }
}

void subtract_gram(const DistributedMatrix& b, DistributedMatrix& c) {
  if (is_serial(c)) {
    c.get_backend().syrk(-1, b.get_local_view(), 1, c.get_local_view());
    return;
  }
  if (needs_panels(c)) {
    panel_cholesky::subtract_gram(b, c);
    return;
  }
  pdsyrk_("L", "N", FortranInt(b.get_row_axis().extent), FortranInt(b.get_col_axis().extent), &minus_one,
          b.get_local_view().data(), FortranInt(1), FortranInt(1), b.make_descriptor().data(), &one,
          c.get_local_view().data(), FortranInt(1), FortranInt(1), c.make_descriptor().data());
}

}  // namespace posterium::linalg
