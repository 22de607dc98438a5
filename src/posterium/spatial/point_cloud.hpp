#pragma once

#include "posterium/linalg/sparse.hpp"
#include "posterium/parallel/row_exchange.hpp"
#include "posterium/spatial/kd_tree.hpp"
#include "posterium/spatial/partition.hpp"

namespace posterium::spatial {

/// Points distributed over the ranks by spatial region, for k-nearest-neighbor search. The neighbors do not depend on
/// the rank count. All but the accessors are collective.
class PointCloud {
 public:
  /// `points` holds this rank's input rows, and `ordering[i]` is the index of row i in a random ordering of all ranks'.
  PointCloud(const parallel::Communicator& comm, Matrix points, std::span<const Index> ordering);

  /// Takes a row for each input row of this rank, and returns a row for each of its local points.
  Matrix distribute_rows(View rows) const { return take_rows(exchange_.send_rows(rows), tree_.get_permutation()); }
  /// The inverse of `distribute_rows`.
  Matrix restore_rows(View rows) const;

  // The local points: those in this rank's region.
  Index get_local_count() const { return std::ssize(tree_.get_permutation()); }
  View get_points() const { return tree_.get_points(); }
  std::span<const Index> get_ordering() const { return tree_.get_ordering(); }

  /// Sends each row of `queries` to the rank whose region contains it, which holds most of its neighbors.
  parallel::RowExchange make_region_exchange(View queries) const { return {comm_, partition_.find_owners(queries)}; }

  struct Neighbors {
    linalg::SparsityPattern pattern;  ///< A row for each query.
    Vector radii;  ///< The squared distance to the farthest neighbor; infinite if there are too few points.
  };
  /// The `neighbor_count` nearest points to each row q of `queries`, among those whose ordering index is less than
  /// `ordering_limits[q]`, or among all points if `ordering_limits` is empty.
  Neighbors find_neighbors(View queries, std::span<const Index> ordering_limits, Index neighbor_count) const;

 private:
  struct PerturbedPoints {
    Matrix points;
  };
  static PerturbedPoints perturb_points(const parallel::Communicator& comm, Matrix points,
                                        std::span<const Index> ordering);
  PointCloud(const parallel::Communicator& comm, const PerturbedPoints& perturbed, std::span<const Index> ordering);

  /// `queries` has a column for each query.
  std::vector<NeighborCandidates> search_all_ranks(View queries, std::span<const Index> ordering_limits,
                                                   Index neighbor_count) const;
  /// Each column of `requests` holds a query's coordinates, ordering limit and radius. Each column of the result holds
  /// its (distance, global index) pairs, padded with infinity. Not collective.
  Matrix serve_requests(View requests, Index neighbor_count) const;

  parallel::Communicator comm_;
  Partition partition_;
  parallel::RowExchange exchange_;
  KdTree tree_;
  Index index_offset_ = 0;  ///< The global index of the first local point.
  Vector region_boxes_;     ///< The bounding box of each rank's points.
};

}  // namespace posterium::spatial
