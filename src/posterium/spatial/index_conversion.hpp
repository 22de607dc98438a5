#pragma once

#include "posterium/core/matrix.hpp"

/// Model files and row exchanges hold indices as doubles, which is exact up to 2⁵³.
namespace posterium::spatial {

inline Matrix to_double_column(std::span<const Index> indices) {
  Matrix column(std::ssize(indices), 1);
  std::ranges::transform(indices, column.data(), [](Index index) { return static_cast<double>(index); });
  return column;
}

inline std::vector<Index> to_indices(std::span<const double> values) {
  std::vector<Index> indices(values.size());
  std::ranges::transform(values, indices.begin(), [](double value) { return static_cast<Index>(value); });
  return indices;
}

}  // namespace posterium::spatial
