// A cell's mean offset, its mean stencil and the normal equations of a quadratic fit are all linear in the sums of the
// monomials of its rows' offsets, up to degree 4 along each axis. The quadratic fit removes the function's variation
// within the cell from the estimate of the noise.

#include "posterium/gp/solvers/ski/cells.hpp"

#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/parallel/resources.hpp"

namespace posterium::gp {
namespace {

constexpr Index power_count = 5;

/// The layout of a cell's sums: first the monomials, indexed by their exponents as digits in base 5; then, for each
/// target, its products with the quadratic's terms.
struct CellSumLayout {
  CellSumLayout(const Problem& problem, Index axis_count) : target_count(problem.get_target_count()) {
    for (Index j = 0; j < axis_count; ++j, monomial_count *= power_count) linear_terms.push_back(monomial_count);
    quadratic_terms.push_back(0);
    for (Index j = 0; j < axis_count; ++j) {
      quadratic_terms.push_back(linear_terms[j]);
      for (Index k = 0; k <= j; ++k) quadratic_terms.push_back(linear_terms[j] + linear_terms[k]);
    }
  }

  Index get_target_offset(Index t) const { return monomial_count + t * std::ssize(quadratic_terms); }
  Index size() const { return get_target_offset(target_count); }

  Index target_count;
  Index monomial_count = 1;
  std::vector<Index> linear_terms;     ///< The indices of the monomials of degree 1.
  std::vector<Index> quadratic_terms;  ///< The indices of the monomials of total degree at most 2.
};

/// `monomials[0]` must be 1.
template <std::size_t AxisCount, std::size_t MonomialCount>
void compute_monomials(const std::array<double, AxisCount>& offsets, std::array<double, MonomialCount>& monomials) {
  for (std::size_t j = 0, filled_count = 1; j < AxisCount; ++j, filled_count *= power_count) {
    for (std::size_t k = filled_count; k < filled_count * power_count; ++k)
      monomials[k] = monomials[k - filled_count] * offsets[j];
  }
}

/// Adds `rows` to `sums`. A cell's column is that of its stencil's first node. The last column holds each target's sum
/// of squares.
template <Index AxisCount>
void accumulate_cell_sums(const Problem& problem, const grid::Grid& grid, const CellSumLayout& layout, Range rows,
                          MutableView sums) {
  // Locating a batch of cells first lets their sums be prefetched.
  constexpr Index batch_size = 16;
  constexpr Index monomial_count = AxisCount == 1 ? 5 : AxisCount == 2 ? 25 : AxisCount == 3 ? 125 : 625;
  std::array<double*, batch_size> cells{};
  std::array<std::array<double, AxisCount>, batch_size> offsets{};
  std::array<double, monomial_count> monomials{1};
  Vector square_sums(layout.target_count);
  for (Index batch_begin = rows.begin; batch_begin < rows.end; batch_begin += batch_size) {
    const Index row_count = std::min(batch_size, rows.end - batch_begin);
    for (Index i = 0; i < row_count; ++i) {
      Index node = 0;
      for (Index j = AxisCount - 1; j >= 0; --j) {
        const auto [cell, offset] = grid.axes[j].find_cell(problem.points(batch_begin + i, j));
        node = node * grid.axes[j].node_count + cell;
        offsets[i][j] = offset - 0.5;
      }
      cells[i] = sums.col(node).data();
      for (Index k = 0; k < layout.size(); k += 8) __builtin_prefetch(cells[i] + k, 1);
    }
    for (Index i = 0; i < row_count; ++i) {
      compute_monomials(offsets[i], monomials);
      double* cell = cells[i];  // NOLINT(misc-const-correctness): it is written through below.
      for (const double monomial : monomials) *cell++ += monomial;
      for (Index t = 0; t < layout.target_count; ++t) {
        const double y = problem.y(batch_begin + i, t);
        for (const Index term : layout.quadratic_terms) *cell++ += y * monomials[term];
        square_sums[t] += y * y;
      }
    }
  }
  add_scaled(1, as_column(square_sums), as_mutable_column(sums.col(sums.cols() - 1)));
}

/// The linear map from a cell's mean monomials to its mean stencil weights.
Matrix make_monomial_to_weight_map(const grid::Grid& grid) {
  Matrix map = make_identity(1);
  for (const grid::Axis& axis : grid.axes) {
    // The coefficients of the Lagrange basis polynomials in (offset − ½).
    Matrix next(map.rows() * axis.stencil_size, map.cols() * power_count);
    for (Index k = 0; k < axis.stencil_size; ++k) {
      Vector polynomial(power_count);
      polynomial[0] = 1;
      for (Index other = 0; other < axis.stencil_size; ++other) {
        if (other == k) continue;
        const double root = static_cast<double>(other) - static_cast<double>(axis.stencil_size - 1) / 2;
        for (Index p = power_count - 1; p >= 0; --p)
          polynomial[p] = ((p > 0 ? polynomial[p - 1] : 0) - root * polynomial[p]) / static_cast<double>(k - other);
      }
      for (Index p = 0; p < power_count; ++p) {
        add_scaled(polynomial[p], map,
                   next.block({k * map.rows(), (k + 1) * map.rows()}, {p * map.cols(), (p + 1) * map.cols()}));
      }
    }
    map = std::move(next);
  }
  return map;
}

/// Adds to `explained` the sum of squares that a cell's quadratic fit explains, for each target, and to its last entry
/// the rank of the fit.
void add_explained_squares(const CellSumLayout& layout, std::span<const double> sums, Matrix& workspace,
                           std::span<double> explained) {
  const Index term_count = std::ssize(layout.quadratic_terms);
  for (Index j = 0; j < term_count; ++j) {
    for (Index i = 0; i < term_count; ++i)
      workspace(i, j) = sums[layout.quadratic_terms[i] + layout.quadratic_terms[j]];
    for (Index t = 0; t < layout.target_count; ++t)
      workspace(term_count + t, j) = sums[layout.get_target_offset(t) + j];
  }
  for (Index j = 0, rank = 0; j < term_count && static_cast<double>(rank) < sums[0]; ++j) {
    if (workspace(j, j) < 1e-9 * sums[0]) continue;
    for (Index k = j + 1; k < term_count; ++k) {
      const double factor = workspace(k, j) / workspace(j, j);
      for (Index i = k; i < workspace.rows(); ++i) workspace(i, k) -= factor * workspace(i, j);
    }
    for (Index t = 0; t < layout.target_count; ++t)
      explained[t] += workspace(term_count + t, j) * workspace(term_count + t, j) / workspace(j, j);
    explained.back() += 1;
    ++rank;
  }
}

}  // namespace

bool Cells::should_average(const Problem& problem, const grid::Grid& grid) {
  double cell_count = 1;
  for (const grid::Axis& axis : grid.axes) cell_count *= static_cast<double>(axis.get_cell_count());
  // The quadratic fits must leave enough degrees of freedom to estimate the noise. With few rows, the time saved does
  // not justify losing the slopes within the cells.
  const double min_rows_per_cell =
      std::max(8.0, 1.5 * static_cast<double>(CellSumLayout(problem, grid.get_axis_count()).quadratic_terms.size()));
  return problem.known_noise.cols() == 0 &&
         static_cast<double>(problem.global_row_count) >= std::max(min_rows_per_cell * cell_count, 10'000.0);
}

Cells::Cells(const parallel::Communicator& comm, const Problem& problem, const grid::Grid& grid) {
  if (should_average(problem, grid)) {
    average_rows(comm, problem, grid);
    return;
  }
  parallel::require_memory(comm, 40 * static_cast<double>(problem.points.rows() * (grid.get_stencil_size() + 20)),
                           "interpolating every row", "use more nodes, or --solver vecchia");
  points = problem.points;
  rhs = problem.make_rhs();
  known_noise = problem.make_noise_column();
  row_counts = Matrix(points.rows(), 1);
  fill(row_counts, 1);
  stencils = grid.compute_stencils(points);
}

void Cells::average_rows(const parallel::Communicator& comm, const Problem& problem, const grid::Grid& grid) {
  const CellSumLayout layout(problem, grid.get_axis_count());
  parallel::require_memory(
      comm, 8 * grid.get_node_count_as_double() * static_cast<double>(layout.size() * get_thread_count()),
      "summing the grid's cells", "give a smaller --grid or fewer --threads, or use --solver vecchia");
  std::vector<Matrix> thread_sums(get_thread_count());
  parallel_for(std::ssize(thread_sums), [&](Index part, int) {
    constexpr std::array accumulators{accumulate_cell_sums<1>, accumulate_cell_sums<2>, accumulate_cell_sums<3>,
                                      accumulate_cell_sums<4>};
    thread_sums[part] = Matrix(layout.size(), grid.get_node_count() + 1);
    accumulators[grid.get_axis_count() - 1](problem, grid, layout,
                                            get_even_partition(problem.points.rows(), std::ssize(thread_sums), part),
                                            thread_sums[part]);
  });
  Matrix sums = sum_matrices(std::move(thread_sums));
  comm.sum_in_place(sums.flat());

  const std::vector<Index> occupied_nodes =
      list_indices_where(grid.get_node_count(), [&](Index node) { return sums(0, node) > 0; });
  const Range local_range = comm.share(std::ssize(occupied_nodes));
  Matrix means = take_cols(sums, std::span(occupied_nodes).subspan(local_range.begin, local_range.size()));
  points = Matrix(local_range.size(), grid.get_axis_count());
  Matrix y(local_range.size(), layout.target_count);
  known_noise = row_counts = Matrix(local_range.size(), 1);
  stencils = Matrix(local_range.size(), 1 + grid.get_stencil_size());
  Vector explained(layout.target_count + 1);
  Matrix workspace(std::ssize(layout.quadratic_terms) + layout.target_count, std::ssize(layout.quadratic_terms));
  for (Index i = 0; i < local_range.size(); ++i) {
    add_explained_squares(layout, means.col(i), workspace, explained);
    row_counts(i, 0) = means(0, i);
    scale(means.col_block({i, i + 1}), 1 / row_counts(i, 0));
    Index node = occupied_nodes[local_range.begin + i];
    stencils(i, 0) = static_cast<double>(node);
    for (Index j = 0; j < grid.get_axis_count(); node /= grid.axes[j++].node_count) {
      const grid::Axis& axis = grid.axes[j];
      points(i, j) =
          axis.origin + axis.spacing * (static_cast<double>(node % axis.node_count) +
                                        (axis.stencil_size == 4 ? 1.5 : 0.5) + means(layout.linear_terms[j], i));
    }
    for (Index t = 0; t < layout.target_count; ++t) y(i, t) = means(layout.get_target_offset(t), i);
  }
  rhs = concatenate_columns(problem.trend.compute_basis(points), y);
  linalg::gemm(1, linalg::transpose(means.row_block({0, layout.monomial_count})),
               linalg::transpose(make_monomial_to_weight_map(grid)), 0, stencils.col_block({1, stencils.cols()}));

  // The residual sum of squares is scaled up to include the degrees of freedom that the quadratic fits used.
  comm.sum_in_place(explained);
  const auto global_row_count = static_cast<double>(problem.global_row_count);
  residual_statistics = {global_row_count - static_cast<double>(occupied_nodes.size()), Matrix(rhs.cols(), rhs.cols())};
  for (Index t = 0, k = problem.get_basis_size(); t < layout.target_count; ++t, ++k) {
    const double square_sum = sums(t, grid.get_node_count());
    residual_statistics.gram(k, k) = std::max(square_sum - explained[t], 1e-14 * square_sum) *
                                     residual_statistics.degrees_of_freedom / (global_row_count - explained.back());
  }
  for (const double count : row_counts.flat()) residual_statistics.log_jacobian += std::log(count);
  residual_statistics.log_jacobian = comm.sum(residual_statistics.log_jacobian);
}

}  // namespace posterium::gp
