#include "posterium/spatial/partition.hpp"

#include "posterium/spatial/kd_tree.hpp"

namespace posterium::spatial {

Partition::Partition(View sample, int part_count) : planes_(part_count) {
  std::vector<Index> rows = list_indices({0, sample.rows()});
  bisect_parts(sample, rows, {0, part_count});
}

void Partition::bisect_parts(View sample, std::span<Index> rows, Range part_range) {
  if (part_range.size() == 1 || rows.empty()) return;
  const Index middle = std::midpoint(part_range.begin, part_range.end);
  const Index lower_count = std::ssize(rows) * (middle - part_range.begin) / part_range.size();
  const Index axis = find_longest_axis(compute_bounding_box(sample, rows));
  std::ranges::nth_element(rows, rows.begin() + lower_count, {}, [&](Index row) { return sample(row, axis); });
  planes_[middle] = {axis, sample(rows[lower_count], axis)};
  bisect_parts(sample, rows.first(lower_count), {part_range.begin, middle});
  bisect_parts(sample, rows.subspan(lower_count), {middle, part_range.end});
}

std::vector<int> Partition::find_owners(View points) const {
  std::vector<int> owners(points.rows());
  for (Index i = 0; i < points.rows(); ++i) {
    Range part_range{0, std::ssize(planes_)};
    while (part_range.size() > 1) {
      const Index middle = std::midpoint(part_range.begin, part_range.end);
      (points(i, planes_[middle].axis) < planes_[middle].position ? part_range.end : part_range.begin) = middle;
    }
    owners[i] = static_cast<int>(part_range.begin);
  }
  return owners;
}

}  // namespace posterium::spatial
