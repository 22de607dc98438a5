#pragma once

#include "posterium/core/matrix.hpp"

namespace posterium::spatial {

/// Partitions space into boxes that hold equal fractions of a sample, by recursive coordinate bisection.
class Partition {
 public:
  Partition(View sample, int part_count);

  /// The part, in [0, `part_count`), that contains each row of `points`.
  std::vector<int> find_owners(View points) const;

 private:
  struct SplitPlane {
    Index axis = 0;
    double position = 0;
  };
  void bisect_parts(View sample, std::span<Index> rows, Range part_range);

  /// Plane i separates part i − 1 from part i.
  std::vector<SplitPlane> planes_;
};

}  // namespace posterium::spatial
