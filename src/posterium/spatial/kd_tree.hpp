#pragma once

#include <limits>

#include "posterium/spatial/distances.hpp"

namespace posterium::spatial {

inline constexpr double infinite_distance = std::numeric_limits<double>::infinity();
/// Exceeds every ordering index, and converts to a double exactly.
inline constexpr Index no_ordering_limit = Index{1} << 53;

/// The minimum of each coordinate over the given `rows` of `points`, and then the maximum.
Vector compute_bounding_box(View points, std::span<const Index> rows);
Index find_longest_axis(std::span<const double> box);

/// The running result of a k-nearest-neighbor search for one query. Distances and radii are squared.
class NeighborCandidates {
 public:
  struct Candidate {
    double distance;
    Index index;
  };

  /// Starts a search for at most `neighbor_count` points within `radius`.
  void reset(Index neighbor_count, double radius = infinite_distance);
  /// Discards the candidates, but keeps the radius that they established.
  void restart_search();
  Index get_neighbor_count() const { return neighbor_count_; }
  /// A point at this distance or beyond cannot be a neighbor.
  double get_radius() const { return radius_; }
  void insert_candidate(double distance, Index index) {
    if (distance < radius_) candidates_.push_back({distance, index});
  }
  /// Keeps the nearest `neighbor_count` candidates, and shrinks the radius to the farthest of them. Once the radius is
  /// finite, does nothing until there are `min_excess` extra candidates.
  void prune_candidates(Index min_excess = 0);
  /// Unsorted.
  std::span<const Candidate> get_candidates() const { return candidates_; }

 private:
  std::vector<Candidate> candidates_;
  Index neighbor_count_ = 0;
  double radius_ = infinite_distance;
};

/// A k-d tree whose nearest-neighbor queries can be restricted to a prefix of an ordering of the points.
class KdTree {
 public:
  KdTree() = default;
  /// Row i of `points` has the non-negative index `ordering[i]` in the ordering.
  KdTree(View points, std::span<const Index> ordering);

  /// The tree's point i is row `get_permutation()[i]` of the input. Nearby points are close in this sequence.
  const std::vector<Index>& get_permutation() const { return permutation_; }
  View get_points() const { return points_.row_block({0, std::ssize(permutation_)}); }
  std::span<const Index> get_ordering() const { return ordering_; }
  /// The points of each leaf, as consecutive ranges.
  std::vector<Range> list_leaves() const;

  struct Query {
    std::span<const double> point;
    Index ordering_limit;  ///< Only points with a lower ordering index are candidates.
    NeighborCandidates* candidates;
  };
  /// Inserts point i into the queries' candidates as `index_offset` + i. Fastest if the queries lie close together.
  void find_neighbors(std::vector<Query> queries, Index index_offset) const;

 private:
  struct Node {
    Range point_range;
    Index min_ordering_index = no_ordering_limit;
  };

  bool is_leaf(Index node) const { return 2 * node + 1 >= std::ssize(nodes_); }
  void build_node(Index node, View points, std::span<const Index> ordering);
  /// Infinite if no point of `node` is below the query's ordering limit.
  double compute_node_distance(Index node, const Query& query) const;
  /// Depth first, nearer child first. Subtracts the scanned points from `budget`, and stops when it is exhausted.
  void visit_node(Index node, const Query& query, Index index_offset, Index& budget) const;
  void visit_node_batched(Index node, std::span<Query> queries, Index index_offset) const;
  /// Returns the number of distances computed.
  Index scan_leaf(Range leaf, const Query& query, Index index_offset) const;

  std::vector<Index> permutation_;
  std::vector<Node> nodes_;  ///< The children of node i are 2i + 1 and 2i + 2.
  Matrix boxes_;             ///< Column i is the bounding box of node i.
  Matrix points_;            ///< Padded with `distance_batch_size` rows.
  std::vector<Index> ordering_;
};

}  // namespace posterium::spatial
