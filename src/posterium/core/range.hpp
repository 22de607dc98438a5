#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace posterium {

using Index = std::int64_t;

/// The half-open interval [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool contains(Index i) const { return begin <= i && i < end; }
  bool operator==(const Range&) const = default;
};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// Part `part_index` of a partition of [0, count) into `part_count` consecutive ranges whose sizes differ by at most 1.
inline Range get_even_partition(Index count, Index part_count, Index part_index) {
  const auto get_begin = [&](Index index) {
    return index * (count / part_count) + std::min(index, count % part_count);
  };
  return {get_begin(part_index), get_begin(part_index + 1)};
}

/// Splits `range` into consecutive chunks of `chunk_size` indices. The last chunk may be shorter.
inline std::vector<Range> split_into_chunks(Range range, Index chunk_size) {
  std::vector<Range> chunks;
  for (Index begin = range.begin; begin < range.end; begin += chunk_size) {
    chunks.push_back({begin, std::min(begin + chunk_size, range.end)});
  }
  return chunks;
}

inline std::vector<Index> list_indices(Range range) {
  std::vector<Index> indices(range.size());
  for (Index i = 0; i < range.size(); ++i) indices[i] = range.begin + i;
  return indices;
}

/// The indices in [0, count) that satisfy `predicate`, in ascending order.
template <class Predicate>
std::vector<Index> list_indices_where(Index count, Predicate predicate) {
  std::vector<Index> indices;
  for (Index i = 0; i < count; ++i) {
    if (predicate(i)) indices.push_back(i);
  }
  return indices;
}

}  // namespace posterium
