#include "posterium/linalg/panel_matrix.hpp"

#include <ranges>

#include "posterium/core/threads.hpp"

namespace posterium::linalg {
namespace {

/// The maximum number of right-hand side columns per task.
constexpr Index max_chunk_size = 512;

Index choose_panel_width(Index order) { return order <= 256 ? 256 : 128; }
View view_diagonal_block(View panel) { return panel.row_block({0, panel.cols()}); }
View view_subdiagonal_block(View panel) { return panel.row_block({panel.cols(), panel.rows()}); }

/// One block step of forward or back substitution. `b` holds the rows of B from the panel's diagonal block downward.
void substitute_panel(View panel, Op op, MutableView b) {
  const MutableView pivot_rows = b.row_block({0, panel.cols()});
  const MutableView trailing_rows = b.row_block({panel.cols(), b.rows()});
  if (op == Op::transpose) gemm(-1, transpose(view_subdiagonal_block(panel)), trailing_rows, 1, pivot_rows);
  // dtrsm is faster with the triangle on the right.
  Matrix transposed = make_transposed(pivot_rows);
  solve_triangular(Side::right, {view_diagonal_block(panel), op == Op::no_transpose ? Op::transpose : Op::no_transpose},
                   transposed);
  copy_transposed(transposed, pivot_rows);
  if (op == Op::no_transpose) gemm(-1, view_subdiagonal_block(panel), pivot_rows, 1, trailing_rows);
}

}  // namespace

PanelMatrix::PanelMatrix(const parallel::Communicator& comm, Index order, const PanelGenerator& generate_panel)
    : comm_(comm), order_(order) {
  for (const Range cols : split_into_chunks({0, order}, choose_panel_width(order))) {
    panels_.push_back({cols, static_cast<int>(std::ssize(panels_) % comm.size()), {}});
    if (is_local(panels_.back())) panels_.back().values = generate_panel({cols.begin, order}, cols);
  }
}

PanelMatrix PanelMatrix::make_identity(const parallel::Communicator& comm, Index order) {
  return {comm, order, [](Range rows, Range cols) {
            Matrix values(rows.size(), cols.size());
            for (Index j = 0; j < cols.size(); ++j) values(j, j) = 1;
            return values;
          }};
}

PanelMatrix PanelMatrix::make_from_rows(const parallel::Communicator& comm, View local_rows) {
  PanelMatrix result = make_identity(comm, local_rows.cols());
  for (Panel& panel : result.panels_) {
    const Matrix gathered_rows = comm.all_gather_rows(local_rows.col_block(panel.cols));
    if (result.is_local(panel)) copy(gathered_rows.row_block({panel.cols.begin, result.order_}), panel.values);
  }
  return result;
}

View PanelMatrix::broadcast_panel(const Panel& panel, Matrix& buffer) const {
  if (comm_.size() == 1) return panel.values;
  if (buffer.size() == 0) buffer = Matrix(order_ * panels_.front().cols.size() + comm_.size(), 1);
  const MutableView values(buffer.data(), order_ - panel.cols.begin, panel.cols.size());
  if (is_local(panel)) copy(panel.values, values);
  // Unlike a broadcast tree, a scatter followed by an all-gather balances the traffic over the ranks.
  const int count_per_rank = parallel::to_mpi_count(ceil_div(values.rows() * values.cols(), comm_.size()));
  MPI_Scatter(buffer.data(), count_per_rank, MPI_DOUBLE,
              is_local(panel) ? MPI_IN_PLACE : buffer.data() + Index{count_per_rank} * comm_.rank(), count_per_rank,
              MPI_DOUBLE, panel.owner, comm_.get_handle());
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, buffer.data(), count_per_rank, MPI_DOUBLE, comm_.get_handle());
  return values;
}

Matrix PanelMatrix::fetch_rows(Range requested_rows) const {
  Matrix result(requested_rows.size(), order_);
  Matrix buffer;
  for (const Panel& panel : panels_) {
    const View values = broadcast_panel(panel, buffer);
    for (Index j = panel.cols.begin; j < panel.cols.end; ++j) {
      for (Index i = std::max(j, requested_rows.begin); i < requested_rows.end; ++i)
        result(i - requested_rows.begin, j) = values(i - panel.cols.begin, j - panel.cols.begin);
    }
  }
  return result;
}

void PanelMatrix::add_gram(View z) {
  for (Panel& panel : panels_) {
    const Index width = panel.cols.size();
    auto thread_sums = make_per_thread(Matrix(order_ - panel.cols.begin, width));
    parallel_for_chunks(z.cols(), max_chunk_size, [&](Range chunk, int thread) {
      Matrix& sum = thread_sums[thread];
      syrk(1, z.block(panel.cols, chunk), 1, sum.row_block({0, width}));
      gemm(1, z.block(get_trailing_range(panel), chunk), transpose(z.block(panel.cols, chunk)), 1,
           sum.row_block({width, sum.rows()}));
    });
    Matrix sum = sum_matrices(std::move(thread_sums));
    comm_.sum_to_rank(panel.owner, sum.flat());
    if (is_local(panel)) add_scaled(1, sum, panel.values);
  }
}

bool PanelMatrix::factorize() {
  Matrix buffer;
  for (Panel& panel : panels_) {
    const Index width = panel.cols.size();
    const bool has_failed = is_local(panel) && !factorize_cholesky(panel.values.row_block({0, width}));
    if (comm_.any(has_failed)) return false;
    if (is_local(panel)) {
      solve_triangular(Side::right, transpose(view_diagonal_block(panel.values)),
                       panel.values.row_block({width, panel.values.rows()}));
    }
    const View l = broadcast_panel(panel, buffer);
    for (Panel& trailing_panel : panels_) {
      const Index offset = trailing_panel.cols.begin - panel.cols.begin;
      if (offset > 0 && is_local(trailing_panel)) {
        gemm(-1, l.row_block({offset, l.rows()}), transpose(l.row_block({offset, offset + trailing_panel.cols.size()})),
             1, trailing_panel.values);
      }
    }
  }
  return true;
}

double PanelMatrix::compute_log_determinant() const {
  double sum = 0;
  for (const Panel& panel : panels_) sum += compute_cholesky_log_determinant(view_diagonal_block(panel.values));
  return comm_.sum(sum);
}

void PanelMatrix::solve(Op op, MutableView b) const {
  const Index chunk_size = std::clamp<Index>(ceil_div(b.cols(), get_thread_count()), 1, max_chunk_size);
  Matrix buffer;
  for (std::size_t k = 0; k < panels_.size(); ++k) {
    const Panel& panel = panels_[op == Op::no_transpose ? k : panels_.size() - 1 - k];
    const View values = broadcast_panel(panel, buffer);
    parallel_for_chunks(b.cols(), chunk_size, [&](Range chunk, int) {
      substitute_panel(values, op, b.block({panel.cols.begin, order_}, chunk));
    });
  }
}

// In the forward substitution, each owner subtracts its panel's update from its own term of Σ B. The later reductions
// then deliver that update to the later owners.
void PanelMatrix::solve_sum(MutableView b) const {
  const auto substitute_if_local = [&](const Panel& panel, Op op) {
    if (is_local(panel)) substitute_panel(panel.values, op, b.row_block({panel.cols.begin, order_}));
  };
  for (const Panel& panel : panels_) {
    Matrix pivot_rows(b.row_block(panel.cols));
    comm_.sum_to_rank(panel.owner, pivot_rows.flat());
    copy(pivot_rows, b.row_block(panel.cols));
    substitute_if_local(panel, Op::no_transpose);
  }
  for (const Panel& panel : std::views::reverse(panels_)) {
    substitute_if_local(panel, Op::transpose);
    Matrix pivot_rows(b.row_block(panel.cols));
    comm_.broadcast(pivot_rows.flat(), panel.owner);
    copy(pivot_rows, b.row_block(panel.cols));
  }
}

}  // namespace posterium::linalg
