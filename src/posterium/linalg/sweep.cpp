// Block Gauss–Jordan elimination that preserves symmetry. With Aₖₖ = LLᵀ and Wᵢ = L⁻¹Aₖᵢ, step k is
//
//   Aᵢⱼ −= WᵢᵀWⱼ     Aₖⱼ = L⁻ᵀWⱼ     Aₖₖ = −(LLᵀ)⁻¹     for all i, j ≠ k.
//
// These are the operations of potrf, trtri and lauum, merged. Each of those works on a shrinking or growing submatrix
// and leaves ranks idle; here every step updates the whole triangle, so the load is balanced throughout.

#include "posterium/linalg/sweep.hpp"

#include <cmath>

#include "posterium/linalg/block_panel.hpp"
#include "posterium/linalg/broadcast_queue.hpp"

namespace posterium::linalg {
namespace {

class Sweep {
 public:
  Sweep(DistributedMatrix& a, View b)
      : a_(a),
        backend_(a.get_backend()),
        row_axis_(a.get_row_axis()),
        col_axis_(a.get_col_axis()),
        local_rows_(row_axis_.list_local_indices()),
        b_(backend_, take_rows(b, local_rows_)),
        pivot_storage_(backend_, row_axis_.block_length, 2 * row_axis_.block_length + b.cols()),
        panel_(a) {}

  std::optional<SweepResult> eliminate_all_blocks() {
    const Index rhs_count = b_.view().cols();
    SweepResult result{Matrix(row_axis_.extent, rhs_count), Matrix(rhs_count, rhs_count)};
    for (const Range pivot : split_into_chunks({0, row_axis_.extent}, row_axis_.block_length)) {
      select_pivot(pivot);
      factorize_pivot();
      const Vector diagonal = backend_.get_diagonal(l_);
      if (!(diagonal[0] > 0)) return std::nullopt;
      for (const double entry : diagonal) result.log_determinant += 2 * std::log(entry);
      const Matrix z = backend_.copy_to_host(z_);
      gemm(1, transpose(z), z, 1, result.gram);

      eliminate_panel();
      panel_.broadcast(trailing_, col_axis_.get_owner(pivot.begin), leading_, row_axis_.get_owner(pivot.begin));
      update_right_hand_sides();
      panel_.subtract_gram(pivot, a_);
    }
    scatter_rows(backend_.copy_to_host(b_.view()), local_rows_, result.solution);
    a_.get_grid().get_col_comm().sum_in_place(result.solution.flat());
    return result;
  }

 private:
  MutableView view_rhs(Range rows) const { return b_.view().row_block(row_axis_.to_local(rows)); }

  void select_pivot(Range pivot) {
    const Index size = pivot.size();
    pivot_ = pivot;
    leading_ = {0, pivot.begin};
    trailing_ = {pivot.end, row_axis_.extent};
    message_ = {pivot_storage_.view().data(), size, 2 * size + b_.view().cols()};
    l_ = message_.col_block({0, size});
    l_inverse_ = message_.col_block({size, 2 * size});
    z_ = message_.col_block({2 * size, message_.cols()});
    panel_.set_height(size);
  }

  /// Broadcasts L, L⁻¹ and z = L⁻¹Bₖ. L starts with a zero if the pivot block is not positive definite.
  void factorize_pivot() {
    const int owner = a_.get_owner({pivot_, pivot_});
    if (a_.get_comm().rank() == owner) {
      const MutableView block = a_[{pivot_, pivot_}];
      if (backend_.factorize_cholesky(block)) {
        backend_.copy(block, l_);
        backend_.copy(view_rhs(pivot_), z_);
        backend_.solve_triangular(Side::left, l_, z_);
        backend_.invert_triangular(block);
        backend_.copy(block, l_inverse_);
        backend_.compute_triangular_gram(block);
        backend_.scale(block, -1);
      } else {
        backend_.upload(Matrix(1, 1), l_.block({0, 1}, {0, 1}));
      }
    }
    BroadcastQueue queue(backend_);
    queue.start_broadcast(message_, owner, a_.get_comm());
    queue.wait_all();
  }

  /// Forms W and the new Aₖ. from the blocks left of the pivot and below it. W comes from a solve, not from L⁻¹, which
  /// keeps the trailing submatrix positive definite whenever a Cholesky factorization would.
  void eliminate_panel() {
    std::vector<Range> ranges;
    if (row_axis_.is_local(pivot_.begin)) ranges = split_into_tasks(backend_, col_axis_, leading_, 1);
    if (col_axis_.is_local(pivot_.begin)) ranges.append_range(split_into_tasks(backend_, row_axis_, trailing_, 1));
    const auto eliminate_range = [&](Index index) {
      const Range range = ranges[index];
      if (range.begin < pivot_.begin) {
        const MutableView part = a_[{pivot_, range}];
        backend_.solve_triangular(Side::left, l_, part);
        backend_.copy(part, panel_.view_for_cols(range));
        backend_.multiply_triangular(Side::left, transpose(l_inverse_), part);
      } else {
        const MutableView part = a_[{range, pivot_}];
        backend_.solve_triangular(Side::right, transpose(l_), part);
        backend_.copy(transpose(part), panel_.view_for_rows(range));
        backend_.multiply_triangular(Side::right, l_inverse_, part);
      }
    };
    backend_.run_tasks(std::ssize(ranges), eliminate_range, Schedule::cyclic);
  }

  /// Bᵢ −= Wᵢᵀz and Bₖ = L⁻ᵀz
  void update_right_hand_sides() {
    for (const Range rows : {leading_, trailing_}) {
      backend_.gemm(-1, transpose(panel_.view_for_rows(rows)), z_, 1, view_rhs(rows));
    }
    if (row_axis_.is_local(pivot_.begin)) {
      backend_.solve_triangular(Side::left, transpose(l_), z_);
      backend_.copy(z_, view_rhs(pivot_));
    }
  }

  DistributedMatrix& a_;
  DenseBackend& backend_;
  CyclicAxis row_axis_;
  CyclicAxis col_axis_;
  std::vector<Index> local_rows_;
  BackendMatrix b_;
  BackendMatrix pivot_storage_;
  BlockPanel panel_;

  // The current step.
  Range pivot_;
  Range leading_;
  Range trailing_;
  MutableView message_;  ///< [L | L⁻¹ | z]
  MutableView l_;
  MutableView l_inverse_;
  MutableView z_;
};

}  // namespace

std::optional<SweepResult> invert_by_sweep(DistributedMatrix& a, View b) { return Sweep(a, b).eliminate_all_blocks(); }

}  // namespace posterium::linalg
