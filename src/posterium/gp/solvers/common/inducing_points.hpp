#pragma once

#include <optional>

#include "posterium/gp/solvers/common/distributed_points.hpp"
#include "posterium/linalg/panel_matrix.hpp"

namespace posterium::gp {

/// Selects at most `max_count` training points by pivoted Cholesky; fewer if the residual variance becomes negligible
/// relative to the noise. Returns their coordinates on every rank. Collective.
Matrix choose_inducing_points(const DistributedPoints& training_points, const Covariance& covariance, Index max_count);

/// The Nyström features v(x) = L⁻¹k(Z, x) of the inducing points Z, where LLᵀ = K(Z, Z). The inducing points explain
/// the component v(x)ᵀw of the function, where w is standard normal. L is distributed, so all but the accessors are
/// collective.
class InducingPointBasis {
 public:
  /// Returns nothing if K(Z, Z) is not positive definite.
  static std::optional<InducingPointBasis> make_basis(const parallel::Communicator& comm, const kernels::Kernel& kernel,
                                                      Matrix inducing_points);

  Index size() const { return inducing_points_.rows(); }
  const Matrix& get_inducing_points() const { return inducing_points_; }
  /// A column v(x) for each row x of `points`.
  Matrix compute_features(View points) const;

  /// Adds to the kernel's `gradient` the terms that depend on V, the `features` of `points`. `adjoint` is ∂/∂V, and is
  /// overwritten.
  void add_gradient(View points, View features, MutableView adjoint, Vector& gradient) const;

 private:
  InducingPointBasis(kernels::Kernel kernel, Matrix inducing_points, linalg::PanelMatrix factor);

  kernels::Kernel kernel_;
  Matrix inducing_points_;
  linalg::PanelMatrix factor_;
};

}  // namespace posterium::gp
