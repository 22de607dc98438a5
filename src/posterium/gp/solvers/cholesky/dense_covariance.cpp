#include "posterium/gp/solvers/cholesky/dense_covariance.hpp"

#include "posterium/parallel/resources.hpp"

namespace posterium::gp {
namespace {

linalg::DistributedMatrix allocate_square(const linalg::ProcessGrid& grid, backend::Backend& backend, Index order) {
  require_dense_capacity(grid.get_comm(), backend, order, "use more nodes");
  return {grid, backend.get_dense(), order, order,
          linalg::choose_block_length(backend.get_dense(), order, grid.get_comm().size())};
}

}  // namespace

DenseSquare::DenseSquare(const parallel::Communicator& comm, backend::Backend& backend, Index order)
    : grid(comm), matrix(allocate_square(grid, backend, order)) {}

double estimate_dense_bytes(const linalg::DenseBackend& backend, Index order, int rank_count) {
  return 1.125 * sizeof(double) * static_cast<double>(linalg::get_max_local_size(backend, order, rank_count));
}

void require_dense_capacity(const parallel::Communicator& comm, backend::Backend& backend, Index order,
                            std::string_view hint) {
  const linalg::DenseBackend& dense = backend.get_dense();
  const std::string subject = fmt::format("a dense matrix of {} rows", order);
  if (!linalg::fits_scalapack_indices(dense, order, comm.size())) {
    int rank_count = comm.size();
    while (!linalg::fits_scalapack_indices(dense, order, rank_count)) rank_count += 1 + rank_count / 64;
    throw_input_error(
        "{} overflows ScaLAPACK's 32-bit indices on {} ranks; it needs {} ranks with {} of memory each; {}", subject,
        comm.size(), rank_count, format_bytes(estimate_dense_bytes(dense, order, rank_count)), hint);
  }
  const double bytes = estimate_dense_bytes(dense, order, comm.size());
  if (dense.is_host()) {
    parallel::require_memory(comm, bytes, subject, hint);
  } else if (const double free_bytes = comm.min(backend.get_device_resources()->free_bytes); bytes > free_bytes) {
    throw_input_error("{} needs {} of GPU memory a rank, and {} is free; {}", subject, format_bytes(bytes),
                      format_bytes(free_bytes), hint);
  }
}

void fill_cross_covariance(backend::KernelEvaluator& evaluator, linalg::DistributedMatrix& out) {
  evaluator.fill_tiles(out.list_tiles(evaluator.get_tile_length()), [&](linalg::Tile tile) { return out[tile]; });
}

void fill_lower_covariance(backend::KernelEvaluator& evaluator, double nugget, std::span<const double> known_noise,
                           linalg::DistributedMatrix& out) {
  evaluator.fill_tiles(out.list_lower_tiles(evaluator.get_tile_length()), [&](linalg::Tile tile) { return out[tile]; });
  for (const Range block : out.list_diagonal_blocks()) {
    Vector noise(block.size(), nugget);
    if (!known_noise.empty()) add_scaled(1, as_column(known_noise).row_block(block), as_mutable_column(noise));
    out.get_backend().add_to_diagonal(noise, out[{block, block}]);
  }
}

}  // namespace posterium::gp
