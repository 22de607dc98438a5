#pragma once

#include "posterium/core/range.hpp"

namespace posterium::linalg {

/// A rectangular part of a matrix, in global indices.
struct Tile {
  Range rows;
  Range cols;

  bool is_on_diagonal() const { return rows.begin == cols.begin; }
};

}  // namespace posterium::linalg
