// Given the inducing weights w, the log likelihood is a sum over training points of log N(ρ; 0, 1) + log Uᵢᵢ, where ρ =
// uᵀe, u is the point's row of U, and e holds the residuals y − Vᵀw of its members: its neighbors and itself. The
// gradient is the expectation of that sum's gradient under the posterior w ~ N(μ, M⁻¹). With z = Vu and T targets, the
// differential of one point's term is uᵀ dR g, where
//
//   g = ½(Σρ² + T zᵀM⁻¹z − T) u + R⁻¹(Σρe + T VᵀM⁻¹z),   with R⁻¹ restricted to the neighbors.
//
// As R = A − VᵀV, and e also depends on V, the derivative with respect to the members' features is
//
//   V̄ = (Σρμ − T M⁻¹z − Vg) uᵀ − z gᵀ.
//
// The information matrix is the Fisher information without inducing points (Guinness, 2021), which needs no derivatives
// of V. It only scales the optimizer's steps, so it is estimated from a subsample of the points.

#include "posterium/gp/solvers/vecchia/gradient.hpp"

#include <bit>
#include <cmath>
#include <numbers>

#include "posterium/backend/cpu/neighborhood.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/linalg/small.hpp"

namespace posterium::gp {
namespace {

namespace small = linalg::small;

/// A point's weight in the subsample for the information matrix, or zero if it is skipped. The first 2048 points in the
/// ordering are all included, as only their distant neighbors are informative about long-range correlation.
double get_information_weight(Index ordering_index) {
  const auto index = static_cast<std::uint64_t>(ordering_index);
  const std::uint64_t stride = std::clamp<std::uint64_t>(std::bit_floor(index / 1024), 1, 8);
  return index % stride == 0 ? static_cast<double>(stride) : 0;
}

/// One thread's sums of the gradient and the information matrix over its points.
class DerivativeAccumulator {
 public:
  DerivativeAccumulator(const VecchiaFactor& factor, const Covariance& covariance,
                        const linalg::GhostedColumns& residuals)
      : gradient(covariance.get_parameter_count(), 1),
        information(covariance.get_parameter_count() + 1, covariance.get_parameter_count() + 1),
        factor_(&factor),
        covariance_(&covariance),
        residuals_(&residuals),
        neighborhood_(covariance.kernel, covariance.get_nugget(), factor.conditioning_sets.point_records,
                      factor.features, factor.conditioning_sets.pattern.max_row_length),
        scores_(factor.conditioning_sets.pattern.max_row_length + 1, information.cols()) {}

  /// Adds the terms of the local `point`, and writes `g`. `u_coefficients` is T M⁻¹z on entry, and T M⁻¹z + Vg on exit.
  void add_point(Index point, std::span<const double> rho, std::span<const double> z, std::span<double> u_coefficients,
                 std::span<double> g) {
    const std::span<const std::int32_t> neighbors = factor_->conditioning_sets.pattern.row(point);
    const std::span<const double> u = factor_->u.row(point);
    const std::span<double> neighbor_g = g.first(neighbors.size());
    neighborhood_.gather_members(neighbors, as_column(factor_->conditioning_sets.point_records[point]), true);
    if (!neighborhood_.regress_point(as_column(factor_->features[point]))) return;

    if (!z.empty()) small::compute_dots(neighborhood_.get_features(), u_coefficients, neighbor_g);
    for (std::size_t j = 0; j < neighbors.size(); ++j) g[j] += compute_dot(rho, (*residuals_)[neighbors[j]]);
    small::solve_lower(neighborhood_.get_factor(), neighbor_g);
    small::solve_lower_transposed(neighborhood_.get_factor(), neighbor_g);
    small::axpy((compute_dot(rho, rho) + compute_dot(z, u_coefficients) - static_cast<double>(rho.size())) / 2,
                u.data(), g);
    small::add_linear_combination(g, neighborhood_.get_features(), u_coefficients);

    add_gradient(u, g);
    const double weight = get_information_weight(factor_->conditioning_sets.points->cloud.get_ordering()[point]);
    if (weight > 0 && (z.empty() || (neighborhood_.regress_point({}) && neighborhood_.get_variance() > 0)))
      add_information(weight);
  }

  Matrix gradient;
  Matrix information;  ///< For one target. The last parameter is the overall scale.

 private:
  static double compute_dot(std::span<const double> a, std::span<const double> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }

  /// Column j of the result is ∂A/∂log θⱼ times `x`.
  MutableView multiply_derivatives(std::span<const double> x) {
    const MutableView products = scores_.row_block({0, std::ssize(x)});
    fill(products, 0);
    neighborhood_.get_evaluator().add_products(x, products);
    if (!covariance_->noise.is_fixed)
      small::axpy(covariance_->noise.value, x.data(), products.col(covariance_->get_noise_index()));
    return products;
  }

  void add_gradient(std::span<const double> u, std::span<const double> g) {
    small::multiply_transposed(multiply_derivatives(u), g, workspace_);
    small::axpy(1, workspace_.data(), gradient.col(0));
  }

  /// With t = dA u for the regression without inducing points, the information is the Gram matrix of L⁻¹t and uᵀt/√2.
  void add_information(double weight) {
    const std::span<const double> contrast = neighborhood_.get_contrast();
    const double inverse_std = 1 / std::sqrt(neighborhood_.get_variance());
    const MutableView scores = multiply_derivatives(contrast);
    const Index point_row = scores.rows() - 1;
    for (Index j = 0; j < gradient.rows(); ++j) {
      scores(point_row, j) = compute_dot(contrast, scores.col(j)) * inverse_std / std::numbers::sqrt2;
      small::solve_lower(neighborhood_.get_factor(), scores.col(j).first(point_row));
    }
    scores(point_row, gradient.rows()) = 1 / inverse_std / std::numbers::sqrt2;
    for (Index j = 0; j < scores.cols(); ++j) {
      small::multiply_transposed(scores.col_block({j, scores.cols()}), scores.col(j), workspace_);
      small::axpy(weight * inverse_std * inverse_std, workspace_.data(), information.col(j).subspan(j));
    }
  }

  const VecchiaFactor* factor_;
  const Covariance* covariance_;
  const linalg::GhostedColumns* residuals_;
  backend::Neighborhood neighborhood_;
  Matrix scores_;
  Vector workspace_ = Vector(scores_.cols());
};

}  // namespace

Derivatives compute_vecchia_derivatives(const VecchiaFactor& factor, const Covariance& covariance,
                                        const VecchiaFactor::Regression& regression) {
  const linalg::SparsityPattern& pattern = factor.conditioning_sets.pattern;
  const Range local_range{0, pattern.rows()};
  const auto target_count = static_cast<double>(regression.residuals.rows());
  const linalg::GhostedColumns residuals = pattern.halo.fetch_ghosts(regression.residuals);
  auto accumulators = make_per_thread(DerivativeAccumulator(factor, covariance, residuals));
  auto g = linalg::SparseMatrix::make_with_diagonal(pattern);
  const Matrix precision_factor = factor.precision_factor.fetch_rows({0, factor.basis.size()});
  Matrix adjoint(factor.basis.size(), local_range.end + pattern.halo.get_ghost_count());

  for (const Range batch : split_into_chunks(local_range, 4096L * get_thread_count())) {
    const Matrix rho = factor.u.multiply(residuals, batch);
    Matrix z = factor.u.multiply(factor.features, batch);
    Matrix u_coefficients = z;
    parallel_for_chunks(batch.size(), 256, [&](Range chunk, int thread) {
      linalg::solve_cholesky(precision_factor, u_coefficients.col_block(chunk));
      scale(u_coefficients.col_block(chunk), target_count);
      for (Index k = chunk.begin; k < chunk.end; ++k) {
        accumulators[thread].add_point(batch.begin + k, rho.col(k), z.col(k), u_coefficients.col(k),
                                       g.row(batch.begin + k));
      }
      linalg::gemm(1, regression.weights, rho.col_block(chunk), -1, u_coefficients.col_block(chunk));
      scale(z.col_block(chunk), -1);
    });
    linalg::SparseMatrix::add_transposed({{factor.u, u_coefficients}, {g, z}}, batch, adjoint);
  }

  Derivatives derivatives{Vector(covariance.get_parameter_count()),
                          Matrix(accumulators[0].information.rows(), accumulators[0].information.cols())};
  for (const DerivativeAccumulator& accumulator : accumulators) {
    add_scaled(1, accumulator.gradient, as_mutable_column(derivatives.gradient));
    add_scaled(target_count, accumulator.information, derivatives.information);
  }
  symmetrize_from_lower(derivatives.information);
  pattern.halo.accumulate_ghosts(adjoint.col_block({local_range.end, adjoint.cols()}), adjoint.col_block(local_range));
  factor.basis.add_gradient(factor.conditioning_sets.points->copy_coordinates(), factor.features.owned,
                            adjoint.col_block(local_range), derivatives.gradient);
  factor.conditioning_sets.points->comm.sum_in_place(derivatives.gradient);
  factor.conditioning_sets.points->comm.sum_in_place(derivatives.information.flat());
  return derivatives;
}

}  // namespace posterium::gp
