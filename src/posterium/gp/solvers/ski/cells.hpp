#pragma once

#include "posterium/gp/solvers/ski/residual_statistics.hpp"
#include "posterium/grid/grid.hpp"

namespace posterium::gp {

/// The training rows as input to a grid solver. Where they far outnumber the grid cells, one pass replaces each cell's
/// rows by their mean, whose stencil is the mean of their stencils. The residuals within the cells then depend only on
/// the noise. Construction is collective.
struct Cells {
  Cells(const parallel::Communicator& comm, const Problem& problem, const grid::Grid& grid);

  /// Whether the rows of `problem` are replaced by cell means.
  static bool should_average(const Problem& problem, const grid::Grid& grid);

  /// These have a row for each of this rank's cell means, or for each of its training rows if they are not averaged.
  Matrix points;
  Matrix rhs;
  Matrix known_noise;
  Matrix row_counts;  ///< The number of training rows in each mean.
  Matrix stencils;    ///< In the layout of `Grid::compute_stencils`.

  ResidualStatistics residual_statistics;

 private:
  void average_rows(const parallel::Communicator& comm, const Problem& problem, const grid::Grid& grid);
};

}  // namespace posterium::gp
