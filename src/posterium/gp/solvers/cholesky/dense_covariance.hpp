#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/linalg/block_cyclic.hpp"

/// Covariance matrices in the block-cyclic layout. The points are replicated, and each rank computes its own tiles.
namespace posterium::gp {

/// A square matrix with its process grid.
struct DenseSquare {
  /// Throws an input error if memory or ScaLAPACK cannot hold a matrix of this `order`. Collective.
  DenseSquare(const parallel::Communicator& comm, backend::Backend& backend, Index order);

  linalg::ProcessGrid grid;
  linalg::DistributedMatrix matrix;
};

/// The bytes on the rank that holds most, including the workspace of a fit or a prediction.
double estimate_dense_bytes(const linalg::DenseBackend& backend, Index order, int rank_count);
/// Throws an input error that ends with `hint` if memory or ScaLAPACK cannot hold a matrix of this `order`. Collective.
void require_dense_capacity(const parallel::Communicator& comm, backend::Backend& backend, Index order,
                            std::string_view hint);

/// out = K
void fill_cross_covariance(backend::KernelEvaluator& evaluator, linalg::DistributedMatrix& out);
/// The lower triangle of `out` gets K + nugget · I + diag(known_noise). `known_noise` may be empty.
void fill_lower_covariance(backend::KernelEvaluator& evaluator, double nugget, std::span<const double> known_noise,
                           linalg::DistributedMatrix& out);

}  // namespace posterium::gp
