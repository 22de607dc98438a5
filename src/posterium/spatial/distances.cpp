#include "posterium/spatial/distances.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "posterium/spatial/distances.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace posterium::spatial::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

double compute_box_distance(std::span<const double> point, const double* box) {
  const hn::CappedTag<double, 4> d;
  const std::size_t dimension_count = point.size();
  auto sums = hn::Zero(d);
  std::size_t j = 0;
  for (; j + hn::Lanes(d) <= dimension_count; j += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, &point[j]);
    const auto offset = hn::Sub(x, hn::Clamp(x, hn::LoadU(d, box + j), hn::LoadU(d, box + dimension_count + j)));
    sums = hn::MulAdd(offset, offset, sums);
  }
  double sum = j == 0 ? 0 : hn::GetLane(hn::SumOfLanes(d, sums));
  for (; j < dimension_count; ++j) {
    const double offset = point[j] - std::min(std::max(point[j], box[j]), box[dimension_count + j]);
    sum += offset * offset;
  }
  return sum;
}

void compute_row_distances(std::span<const double> point, View rows, double* out) {
  const hn::CappedTag<double, distance_batch_size / 4> d;
  const auto lane_count = static_cast<Index>(hn::Lanes(d));
  for (Index i = 0; i < rows.rows(); i += 4 * lane_count) {
    auto sum0 = hn::Zero(d);
    auto sum1 = sum0;
    auto sum2 = sum0;
    auto sum3 = sum0;
    for (Index j = 0; j < rows.cols(); ++j) {
      const double* x = &rows(i, j);
      const auto coordinate = hn::Set(d, point[j]);
      const auto offset0 = hn::Sub(hn::LoadU(d, x), coordinate);
      const auto offset1 = hn::Sub(hn::LoadU(d, x + lane_count), coordinate);
      const auto offset2 = hn::Sub(hn::LoadU(d, x + 2 * lane_count), coordinate);
      const auto offset3 = hn::Sub(hn::LoadU(d, x + 3 * lane_count), coordinate);
      sum0 = hn::MulAdd(offset0, offset0, sum0);
      sum1 = hn::MulAdd(offset1, offset1, sum1);
      sum2 = hn::MulAdd(offset2, offset2, sum2);
      sum3 = hn::MulAdd(offset3, offset3, sum3);
    }
    hn::StoreU(sum0, d, out + i);
    hn::StoreU(sum1, d, out + i + lane_count);
    hn::StoreU(sum2, d, out + i + 2 * lane_count);
    hn::StoreU(sum3, d, out + i + 3 * lane_count);
  }
}

}  // namespace posterium::spatial::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace posterium::spatial {

HWY_EXPORT(compute_box_distance);
HWY_EXPORT(compute_row_distances);

double compute_box_distance(std::span<const double> point, const double* box) {
  return HWY_DYNAMIC_DISPATCH(compute_box_distance)(point, box);
}

void compute_row_distances(std::span<const double> point, View rows, double* out) {
  HWY_DYNAMIC_DISPATCH(compute_row_distances)(point, rows, out);
}

}  // namespace posterium::spatial
#endif
