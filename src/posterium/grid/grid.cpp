#include "posterium/grid/grid.hpp"

#include <cmath>
#include <ranges>

#include "posterium/core/threads.hpp"

namespace posterium::grid {
namespace {

/// In units of the spacing. Rounding in an input file moves points off their lattice by less than this.
constexpr double lattice_tolerance = 1e-6;

}  // namespace

Axis Axis::make_covering(double min_value, double max_value, Index node_count, Index stencil_size) {
  const double spacing = (max_value - min_value) / static_cast<double>(node_count - stencil_size + 1);
  return {min_value - (stencil_size == 4 ? spacing : 0), spacing, node_count, stencil_size};
}

bool Axis::contains(double x) const {
  const double offset = find_cell(x).offset;
  // A single node has no spacing to scale the tolerance by.
  if (node_count == 1) return offset == 0;
  return offset >= -lattice_tolerance && offset <= (stencil_size == 1 ? 0 : 1) + lattice_tolerance;
}

double Axis::compute_weight(Index k, double offset) const {
  const double position = offset + (stencil_size == 4 ? 1 : 0);
  double product = 1;
  for (Index m = 0; m < stencil_size; ++m) {
    if (m != k) product *= (position - static_cast<double>(m)) / static_cast<double>(k - m);
  }
  return product;
}

std::vector<Index> Grid::get_shape() const {
  return axes | std::views::transform(&Axis::node_count) | std::ranges::to<std::vector>();
}

double Grid::get_node_count_as_double() const {
  double product = 1;
  for (const Axis& axis : axes) product *= static_cast<double>(axis.node_count);
  return product;
}

Index Grid::get_stencil_size() const {
  Index product = 1;
  for (const Axis& axis : axes) product *= axis.stencil_size;
  return product;
}

Matrix Grid::compute_lags(Range nodes) const {
  Matrix result(nodes.size(), get_axis_count());
  for (Index j = 0, stride = 1; j < get_axis_count(); stride *= axes[j++].node_count) {
    for (Index i = 0; i < nodes.size(); ++i)
      result(i, j) = axes[j].spacing * static_cast<double>((nodes.begin + i) / stride % axes[j].node_count);
  }
  return result;
}

Matrix Grid::compute_node_coordinates(Range nodes) const {
  Matrix result = compute_lags(nodes);
  for (Index j = 0; j < get_axis_count(); ++j) {
    for (double& x : result.col(j)) x += axes[j].origin;
  }
  return result;
}

bool Grid::contains(View points, Index row) const {
  for (Index j = 0; j < get_axis_count(); ++j) {
    if (!axes[j].contains(points(row, j))) return false;
  }
  return true;
}

Matrix Grid::compute_stencils(View points) const {
  Matrix result(points.rows(), 1 + get_stencil_size());
  parallel_for_chunks(points.rows(), 256, [&](Range chunk, int) {
    for (Index i = chunk.begin; i < chunk.end; ++i) {
      result(i, 1) = 1;
      for (Index j = 0, stride = 1, filled_count = 1; j < get_axis_count();
           stride *= axes[j].node_count, filled_count *= axes[j++].stencil_size) {
        const auto [cell, offset] = axes[j].find_cell(points(i, j));
        result(i, 0) += static_cast<double>(cell * stride);
        for (Index k = axes[j].stencil_size - 1; k >= 0; --k) {
          const double weight = axes[j].compute_weight(k, offset);
          for (Index s = 0; s < filled_count; ++s) result(i, 1 + k * filled_count + s) = weight * result(i, 1 + s);
        }
      }
    }
  });
  return result;
}

std::vector<Index> Grid::list_stencil_offsets() const {
  std::vector<Index> offsets{0};
  for (Index j = 0, stride = 1; j < get_axis_count(); stride *= axes[j++].node_count) {
    const Index filled_count = std::ssize(offsets);
    for (Index s = 0; s < filled_count * (axes[j].stencil_size - 1); ++s) offsets.push_back(offsets[s] + stride);
  }
  return offsets;
}

std::optional<Axis> find_lattice(const parallel::Communicator& comm, std::span<const double> values, Vector sample,
                                 double min_value, double max_value, double max_node_count) {
  if (min_value == max_value) return Axis{min_value};
  const double range = max_value - min_value;
  sample.insert(sample.end(), {min_value, max_value});
  std::ranges::sort(sample);
  double min_gap = range;
  for (std::size_t i = 1; i < sample.size(); ++i) {
    if (sample[i] - sample[i - 1] > 1e-12 * range) min_gap = std::min(min_gap, sample[i] - sample[i - 1]);
  }
  const double interval_count = std::round(range / min_gap);
  if (interval_count + 1 > max_node_count) return std::nullopt;
  const Axis axis{min_value, range / interval_count, static_cast<Index>(interval_count) + 1};
  if (comm.any(!std::ranges::all_of(values, [&](double x) { return axis.contains(x); }))) return std::nullopt;
  return axis;
}

}  // namespace posterium::grid
