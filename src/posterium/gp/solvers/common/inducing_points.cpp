#include "posterium/gp/solvers/common/inducing_points.hpp"

#include <cmath>

#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::gp {
namespace {

using linalg::Side;
using linalg::transpose;

/// Multiplies the diagonal of K(Z, Z), which keeps it positive definite if a lengthscale grows while Z is fixed.
constexpr double jitter_factor = 1 + 1e-10;

/// Blocked pivoted Cholesky of a sample's covariance, with the factor's rows distributed over the ranks. Each block
/// takes the largest diagonal entries as candidates, and accepts those that stay at least half as large as the largest
/// other entry.
class PivotedCholesky {
 public:
  PivotedCholesky(const parallel::Communicator& comm, const kernels::Kernel& kernel, View sample, Index max_count)
      : comm_(comm),
        kernel_(kernel),
        sample_(sample),
        local_rows_(comm.share(sample.rows())),
        weights_(sample.rows()),
        residual_diagonal_(kernel.compute_diagonal(sample.row_block(local_rows_))),
        factor_(local_rows_.size(), max_count) {
    // Random weights reduce the preference for outliers, and break ties.
    for (Index i = 0; i < sample.rows(); ++i)
      weights_[i] = 1 - 0.3 * Random(0, RandomStream::inducing_points).sample_uniform(i);
    for (Index i = 0; i < local_rows_.size(); ++i)
      residual_diagonal_[i] *= std::pow(weights_[local_rows_.begin + i], 2);
  }

  std::vector<Index> select_pivots(double min_pivot) && {
    while (std::ssize(pivots_) < factor_.cols() && add_pivot_block(min_pivot)) {
    }
    return std::move(pivots_);
  }

 private:
  /// Returns false if no pivot exceeds `min_pivot`.
  bool add_pivot_block(double min_pivot) {
    const Vector residual_diagonal = comm_.all_gather(residual_diagonal_);
    std::vector<Index> candidates = list_indices({0, sample_.rows()});
    std::ranges::stable_sort(candidates, std::greater(), [&](Index i) { return residual_diagonal[i]; });
    if (!(residual_diagonal[candidates[0]] > min_pivot)) return false;
    if (std::ssize(candidates) > max_candidate_count)
      min_pivot = std::max(min_pivot, residual_diagonal[candidates[max_candidate_count]] / 2);
    candidates.resize(std::min(std::ssize(candidates), max_candidate_count));
    std::ranges::sort(candidates);

    const Range previous_cols{0, std::ssize(pivots_)};
    std::vector<Index> local_candidates;
    for (const Index i : candidates) {
      if (local_rows_.contains(i)) local_candidates.push_back(i - local_rows_.begin);
    }
    const Matrix candidate_factor =
        comm_.all_gather_rows(take_rows(factor_.col_block(previous_cols), local_candidates));
    const Matrix schur_complement =
        compute_schur_complement(candidates, candidate_factor, candidates, candidate_factor);
    std::vector<Index> accepted = comm_.all_gather(
        comm_.is_root() ? linalg::find_cholesky_pivots(schur_complement, min_pivot) : list_indices({}));
    accepted.resize(std::min(std::ssize(accepted), factor_.cols() - previous_cols.end));
    Matrix pivot_factor = take_cols(take_rows(schur_complement, accepted), accepted);
    if (comm_.any(accepted.empty() || !linalg::factorize_cholesky(pivot_factor))) return false;

    for (const Index k : accepted) pivots_.push_back(candidates[k]);
    const MutableView new_cols = factor_.col_block({previous_cols.end, std::ssize(pivots_)});
    copy(compute_schur_complement(list_indices(local_rows_), factor_.col_block(previous_cols),
                                  std::span(pivots_).subspan(previous_cols.end), take_rows(candidate_factor, accepted)),
         new_cols);
    linalg::solve_triangular(Side::right, transpose(pivot_factor), new_cols);
    for (Index j = 0; j < new_cols.cols(); ++j) {
      for (Index i = 0; i < new_cols.rows(); ++i) residual_diagonal_[i] -= new_cols(i, j) * new_cols(i, j);
    }
    return true;
  }

  /// The block (`a`, `b`) of the weighted covariance, minus the product of those rows of the factor.
  Matrix compute_schur_complement(std::span<const Index> a, View a_factor, std::span<const Index> b,
                                  View b_factor) const {
    Matrix k = kernels::compute_kernel_matrix(kernel_, take_rows(sample_, a), take_rows(sample_, b));
    for (Index j = 0; j < k.cols(); ++j) {
      for (Index i = 0; i < k.rows(); ++i) k(i, j) *= weights_[a[i]] * weights_[b[j]];
    }
    linalg::gemm(-1, a_factor, transpose(b_factor), 1, k);
    return k;
  }

  static constexpr Index max_candidate_count = 128;

  const parallel::Communicator& comm_;
  const kernels::Kernel& kernel_;
  View sample_;
  Range local_rows_;
  Vector weights_;
  Vector residual_diagonal_;  ///< Of the Schur complement, at `local_rows_`.
  Matrix factor_;
  std::vector<Index> pivots_;
};

}  // namespace

Matrix choose_inducing_points(const DistributedPoints& training_points, const Covariance& covariance, Index max_count) {
  Matrix sample = training_points.gather_points({0, max_count == 0 ? 0 : 2 * max_count + 200});
  if (sample.rows() == 0) return sample;
  const double min_pivot =
      std::max(1e-3 * covariance.get_nugget(), 1e-8 * std::ranges::max(covariance.kernel.compute_diagonal(sample)));
  return take_rows(
      sample, PivotedCholesky(training_points.comm, covariance.kernel, sample, max_count).select_pivots(min_pivot));
}

InducingPointBasis::InducingPointBasis(kernels::Kernel kernel, Matrix inducing_points, linalg::PanelMatrix factor)
    : kernel_(std::move(kernel)), inducing_points_(std::move(inducing_points)), factor_(std::move(factor)) {}

std::optional<InducingPointBasis> InducingPointBasis::make_basis(const parallel::Communicator& comm,
                                                                 const kernels::Kernel& kernel,
                                                                 Matrix inducing_points) {
  linalg::PanelMatrix factor(comm, inducing_points.rows(), [&](Range rows, Range cols) {
    Matrix panel =
        kernels::compute_kernel_matrix(kernel, inducing_points.row_block(rows), inducing_points.row_block(cols));
    for (Index j = 0; j < cols.size(); ++j) panel(j, j) *= jitter_factor;
    return panel;
  });
  if (!factor.factorize()) return std::nullopt;
  return InducingPointBasis(kernel, std::move(inducing_points), std::move(factor));
}

Matrix InducingPointBasis::compute_features(View points) const {
  Matrix v = kernels::compute_kernel_matrix(kernel_, inducing_points_, points);
  factor_.solve(linalg::Op::no_transpose, v);
  return v;
}

// ∂/∂K(Z, points) = L⁻ᵀV̄. The likelihood depends only on VᵀV, so V̄Vᵀ is symmetric and ∂/∂K(Z, Z) = −½L⁻ᵀV̄VᵀL⁻¹.
void InducingPointBasis::add_gradient(View points, View features, MutableView adjoint, Vector& gradient) const {
  if (size() == 0) return;
  factor_.solve(linalg::Op::transpose, adjoint);
  kernels::contract_derivatives(kernel_, inducing_points_, points, adjoint, gradient);

  Matrix inducing_adjoint(size(), size());
  linalg::gemm(-0.5, features, transpose(adjoint), 0, inducing_adjoint);
  factor_.solve(linalg::Op::transpose, inducing_adjoint);
  for (Index i = 0; i < size(); ++i) inducing_adjoint(i, i) *= jitter_factor;
  kernels::contract_derivatives(kernel_, inducing_points_, inducing_points_, inducing_adjoint, gradient);
}

}  // namespace posterium::gp
