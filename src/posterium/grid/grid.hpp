#pragma once

#include <optional>

#include "posterium/parallel/communicator.hpp"

namespace posterium::grid {

inline constexpr Index max_axis_count = 4;

/// Equispaced nodes along one input dimension: node i is at `origin` + i · `spacing`.
struct Axis {
  double origin = 0;
  double spacing = 1;
  Index node_count = 1;
  /// The number of nodes that interpolate a point: 4 for cubic, 2 for linear, and 1 if the data lie on the nodes.
  Index stencil_size = 1;

  /// The axis of `node_count` nodes whose cells span exactly [`min_value`, `max_value`].
  static Axis make_covering(double min_value, double max_value, Index node_count, Index stencil_size);

  /// The number of distinct stencils. The stencil of cell i starts at node i.
  Index get_cell_count() const { return node_count - stencil_size + 1; }
  struct CellPosition {
    Index cell;
    double offset;  ///< From the start of the cell, in units of `spacing`.
  };
  /// The position of `x` relative to the nearest cell.
  CellPosition find_cell(double x) const {
    const double position = (x - origin) / spacing - (stencil_size == 4 ? 1 : 0);
    const auto cell = static_cast<Index>(
        std::clamp(position + (stencil_size == 1 ? 0.5 : 0), 0.0, static_cast<double>(get_cell_count() - 1)));
    return {cell, position - static_cast<double>(cell)};
  }
  /// Whether `x` can be interpolated without extrapolation, up to rounding.
  bool contains(double x) const;
  /// The Lagrange interpolation weight of stencil node `k` at `CellPosition::offset`.
  double compute_weight(Index k, double offset) const;
};

/// A Cartesian product of axes. The first axis varies fastest in the numbering of grid nodes and of stencil nodes.
struct Grid {
  std::vector<Axis> axes;

  Index get_axis_count() const { return std::ssize(axes); }
  std::vector<Index> get_shape() const;
  /// The node count of a candidate grid can overflow `Index`.
  double get_node_count_as_double() const;
  Index get_node_count() const { return static_cast<Index>(get_node_count_as_double()); }
  Index get_stencil_size() const;

  /// One row per node in `nodes`: its coordinates relative to node 0.
  Matrix compute_lags(Range nodes) const;
  /// One row per node in `nodes`: its coordinates.
  Matrix compute_node_coordinates(Range nodes) const;
  /// Whether every axis contains its coordinate of row `row` of `points`.
  bool contains(View points, Index row) const;
  /// One row per row of `points`: the index of the first node of its stencil, then the interpolation weights.
  Matrix compute_stencils(View points) const;
  /// The index of each node of a stencil, relative to its first node.
  std::vector<Index> list_stencil_offsets() const;
};

/// An axis of at most `max_node_count` nodes on which all ranks' `values` lie, or `nullopt` if none is found. The
/// spacing is inferred from `sample`, a subset that is the same on every rank. `min_value` and `max_value` are the
/// global extrema. Collective.
std::optional<Axis> find_lattice(const parallel::Communicator& comm, std::span<const double> values, Vector sample,
                                 double min_value, double max_value, double max_node_count);

}  // namespace posterium::grid
