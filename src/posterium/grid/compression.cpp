#include "posterium/grid/compression.hpp"

#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::grid {

Matrix UpperBandMatrix::multiply_transposed(View x) const {
  Matrix y(get_order(), x.cols());
  for (Index p = 0; p <= get_bandwidth(); ++p)
    add_row_scaled(diagonals.col(p).first(get_order() - p), x.row_block({0, get_order() - p}),
                   y.row_block({p, get_order()}));
  return y;
}

Range UpperBandMatrix::multiply(Range nodes, std::span<const double> x, std::span<double> out) const {
  const Range rows{std::max<Index>(0, nodes.begin - get_bandwidth()), nodes.end};
  std::ranges::fill(out, 0);
  for (Index p = 0; p <= get_bandwidth(); ++p) {
    for (Index node = std::max(p, nodes.begin); node < nodes.end; ++node)
      out[node - p - rows.begin] += diagonals(node - p, p) * x[node - nodes.begin];
  }
  return rows;
}

linalg::BandMatrix UpperBandMatrix::compute_toeplitz_congruence(std::span<const double> column) const {
  linalg::BandMatrix band(get_order(), std::ssize(column) - 1 + get_bandwidth());
  const Index length = band.get_bandwidth() + 1 + get_bandwidth();
  Vector mirrored_column(length + get_bandwidth());
  for (Index s = -get_bandwidth(); s < std::min(length, std::ssize(column)); ++s)
    mirrored_column[s + get_bandwidth()] = -s < std::ssize(column) ? column[std::abs(s)] : 0;
  parallel_for_chunks(get_order(), 512, [&](Range chunk, int) {
    Vector partial_product(length);  // Column j of TRᵀ, starting at row j.
    for (Index j = chunk.begin; j < chunk.end; ++j) {
      std::ranges::fill(partial_product, 0);
      for (Index q = 0; q <= get_bandwidth(); ++q) {
        const double entry = diagonals(j, q);
        for (Index s = 0; s < length; ++s) partial_product[s] += entry * mirrored_column[s - q + get_bandwidth()];
      }
      const std::span<double> out = band.get_lower_column(j);
      for (Index p = 0; p <= get_bandwidth(); ++p) {
        for (Index d = 0; d < std::ssize(out); ++d) out[d] += diagonals(j + d, p) * partial_product[d + p];
      }
    }
  });
  return band;
}

QrCompression::QrCompression(const parallel::Communicator& comm, const Grid& grid, View points,
                             const std::function<Matrix(Range)>& get_rows) {
  const Index stencil_size = grid.get_stencil_size();
  const Index node_count = grid.get_node_count();
  const Index col_count = get_rows({}).cols();
  // Column i holds row i of WᵀW, starting at the diagonal, followed by row i of WᵀB.
  auto node_sums = make_per_thread(Matrix(stencil_size + col_count, node_count));
  auto grams = make_per_thread(Matrix(col_count, col_count));
  parallel_for_chunks(points.rows(), 4096, [&](Range chunk, int thread) {
    const Matrix stencils = grid.compute_stencils(points.row_block(chunk));
    const Matrix b = get_rows(chunk);
    linalg::gemm(1, linalg::transpose(b), b, 1, grams[thread]);
    for (Index i = 0; i < stencils.rows(); ++i) {
      for (Index p = 0; p < stencil_size; ++p) {
        const std::span<double> sums = node_sums[thread].col(static_cast<Index>(stencils(i, 0)) + p);
        for (Index q = p; q < stencil_size; ++q) sums[q - p] += stencils(i, 1 + p) * stencils(i, 1 + q);
        for (Index k = 0; k < col_count; ++k) sums[stencil_size + k] += stencils(i, 1 + p) * b(i, k);
      }
    }
  });
  Matrix sums = sum_matrices(std::move(node_sums));
  residual_gram = sum_matrices(std::move(grams));
  comm.sum_in_place(sums.flat());
  comm.sum_in_place(residual_gram.flat());

  // Banded Cholesky factorization WᵀW = RᵀR, fused with the solve QᵀB = R⁻ᵀWᵀB. WᵀW is singular where nodes outnumber
  // points, so its diagonal gets a relative jitter just above the rounding error.
  for (Index i = 0; i < node_count && stencil_size > 1; ++i) sums(0, i) *= 1 + 1e-11;
  for (Index i = 0; i < node_count; ++i) {
    scale(sums.col_block({i, i + 1}), sums(0, i) > 0 ? 1 / std::sqrt(sums(0, i)) : 0);
    for (Index p = 1; p < std::min(stencil_size, node_count - i); ++p) {
      for (Index q = p; q < stencil_size; ++q) sums(q - p, i + p) -= sums(p, i) * sums(q, i);
      for (Index k = stencil_size; k < sums.rows(); ++k) sums(k, i + p) -= sums(p, i) * sums(k, i);
    }
  }
  r.diagonals = make_transposed(sums.row_block({0, stencil_size}));
  projection = make_transposed(sums.row_block({stencil_size, sums.rows()}));
  linalg::gemm(-1, linalg::transpose(projection), projection, 1, residual_gram);
}

}  // namespace posterium::grid
