#pragma once

#include <optional>

#include "posterium/backend/kernel_evaluator.hpp"
#include "posterium/kernels/kernel.hpp"
#include "posterium/linalg/dense_backend.hpp"
#include "posterium/linalg/sparse.hpp"

/// The processor under the solvers. Solvers own the algorithms and all communication; a back end does the rank-local
/// arithmetic.
namespace posterium::backend {

/// This rank's training points, each with the neighbors on which it is conditioned. All of it is in host memory.
struct NeighborhoodBatch {
  const kernels::Kernel& kernel;
  double nugget;                             ///< The noise variance that all points have.
  const linalg::SparsityPattern& neighbors;  ///< A row for each point.
  const linalg::GhostedColumns& points;    ///< A column for each point: its coordinates, then its known noise variance.
  const linalg::GhostedColumns& features;  ///< V: a column for each point, such that the regression is under A − VᵀV.
};

/// This rank's part of an accelerator.
struct DeviceResources {
  double flop_rate = 0;  ///< Of double-precision GEMM, in flop/s.
  double free_bytes = 0;
};

/// No call is collective.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The memory and the BLAS for dense matrices.
  virtual linalg::DenseBackend& get_dense() = 0;

  /// Nothing for the CPU.
  virtual std::optional<DeviceResources> get_device_resources() = 0;

  /// An evaluator of K(row_points, col_points). Each point is a row, in host memory that must outlive the evaluator.
  virtual std::unique_ptr<KernelEvaluator> make_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                                 View col_points) = 0;

  /// Regresses each point on its neighbors. Its row of `inverse_factor` gets minus the coefficients and then 1, all
  /// over the conditional standard deviation. Returns false if a neighborhood's covariance is not positive definite.
  [[nodiscard]] virtual bool regress_neighborhoods(const NeighborhoodBatch& batch,
                                                   linalg::SparseMatrix& inverse_factor) = 0;
};

/// The back end of SIMD kernels, BLAS and OpenMP threads. It has no state.
Backend& get_cpu_backend();

}  // namespace posterium::backend
