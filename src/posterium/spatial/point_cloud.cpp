#include "posterium/spatial/point_cloud.hpp"

#include <cmath>

#include "posterium/core/random.hpp"
#include "posterium/core/threads.hpp"
#include "posterium/parallel/moments.hpp"
#include "posterium/spatial/index_conversion.hpp"

namespace posterium::spatial {
namespace {

/// The first points of the ordering, on every rank.
Matrix gather_sample(const parallel::Communicator& comm, View points, std::span<const Index> ordering) {
  const Index sample_size = comm.size() == 1 ? 0 : std::max<Index>(32768, 512L * comm.size());
  return comm.all_gather_rows(
      take_rows(points, list_indices_where(points.rows(), [&](Index i) { return ordering[i] < sample_size; })));
}

struct SearchRequest {
  std::span<const double> point;
  Index ordering_limit;
  double radius;
};

/// Searches `tree` for `get_request(q)`, for each q in [0, `query_count`), and calls `store_result(q, candidates)`.
/// Threads take the queries in batches.
void search_in_batches(const KdTree& tree, Index index_offset, Index query_count, Index neighbor_count,
                       const auto& get_request, const auto& store_result) {
  const auto search_batch = [&](Range batch, int) {
    std::vector<NeighborCandidates> results(batch.size());
    std::vector<KdTree::Query> queries(batch.size());
    for (Index i = 0; i < batch.size(); ++i) {
      const SearchRequest request = get_request(batch.begin + i);
      results[i].reset(neighbor_count, request.radius);
      queries[i] = {request.point, request.ordering_limit, &results[i]};
    }
    tree.find_neighbors(std::move(queries), index_offset);
    for (Index i = 0; i < batch.size(); ++i) store_result(batch.begin + i, std::move(results[i]));
  };
  parallel_for_chunks(query_count, 32, search_batch, Schedule::dynamic);
}

}  // namespace

// Lattices and repeated rows have many equal distances. A perturbation of 10⁻⁹ of the extent, hashed from the ordering
// index, breaks the ties in the same way at every rank count.
PointCloud::PerturbedPoints PointCloud::perturb_points(const parallel::Communicator& comm, Matrix points,
                                                       std::span<const Index> ordering) {
  double extent = 0;
  for (const parallel::Moments& column : parallel::compute_column_moments(comm, points)) {
    extent = std::max(extent, column.max - column.min);
  }
  const double amplitude = extent > 0 ? 1e-9 * extent : 1;
  for (Index j = 0; j < points.cols(); ++j) {
    for (Index i = 0; i < points.rows(); ++i) {
      const std::uint64_t bits = mix_bits(mix_bits(static_cast<std::uint64_t>(ordering[i]) + 1) + j);
      points(i, j) += amplitude * 0x1p-64 * static_cast<double>(bits);
    }
  }
  return {std::move(points)};
}

PointCloud::PointCloud(const parallel::Communicator& comm, Matrix points, std::span<const Index> ordering)
    : PointCloud(comm, perturb_points(comm, std::move(points), ordering), ordering) {}

PointCloud::PointCloud(const parallel::Communicator& comm, const PerturbedPoints& perturbed,
                       std::span<const Index> ordering)
    : comm_(comm),
      partition_(gather_sample(comm, perturbed.points, ordering), comm.size()),
      exchange_(make_region_exchange(perturbed.points)) {
  const Matrix local_points = exchange_.send_rows(perturbed.points);
  const std::vector<Index> local_ordering = to_indices(exchange_.send_rows(to_double_column(ordering)).flat());
  tree_ = KdTree(local_points, local_ordering);
  index_offset_ = comm.get_global_range(get_local_count()).begin;
  region_boxes_ = comm.all_gather(compute_bounding_box(local_points, tree_.get_permutation()));
}

Matrix PointCloud::restore_rows(View rows) const {
  Matrix unpermuted(rows.rows(), rows.cols());
  scatter_rows(rows, tree_.get_permutation(), unpermuted);
  return exchange_.return_rows(unpermuted);
}

Matrix PointCloud::serve_requests(View requests, Index neighbor_count) const {
  const Index dimension_count = requests.rows() - 2;
  Matrix responses(2 * neighbor_count, requests.cols());
  fill(responses, infinite_distance);
  const auto unpack_request = [&](Index q) {
    return SearchRequest{requests.col(q).first(dimension_count), static_cast<Index>(requests(dimension_count, q)),
                         requests(dimension_count + 1, q)};
  };
  const auto pack_response = [&](Index q, const NeighborCandidates& result) {
    for (Index j = 0; const auto& [distance, index] : result.get_candidates()) {
      responses(j++, q) = distance;
      responses(j++, q) = static_cast<double>(index);
    }
  };
  search_in_batches(tree_, index_offset_, requests.cols(), neighbor_count, unpack_request, pack_response);
  return responses;
}

// Searches the local tree, then sends each query to every rank whose bounding box is within its search radius.
std::vector<NeighborCandidates> PointCloud::search_all_ranks(View queries, std::span<const Index> ordering_limits,
                                                             Index neighbor_count) const {
  const Index dimension_count = queries.rows();
  std::vector<NeighborCandidates> results(queries.cols());
  search_in_batches(
      tree_, index_offset_, queries.cols(), neighbor_count,
      [&](Index q) { return SearchRequest{queries.col(q), ordering_limits[q], infinite_distance}; },
      [&](Index q, NeighborCandidates&& result) { results[q] = std::move(result); });

  std::vector<int> destinations;
  std::vector<Index> query_indices;
  Vector requests;
  for (Index q = 0; q < queries.cols(); ++q) {
    for (int rank = 0; rank < comm_.size() && ordering_limits[q] > 0; ++rank) {
      const double* box = &region_boxes_[2 * dimension_count * rank];
      if (rank == comm_.rank() || compute_box_distance(queries.col(q), box) >= results[q].get_radius()) continue;
      destinations.push_back(rank);
      query_indices.push_back(q);
      requests.append_range(queries.col(q));
      requests.insert(requests.end(), {static_cast<double>(ordering_limits[q]), results[q].get_radius()});
    }
  }
  const parallel::RowExchange exchange(comm_, destinations);
  const Matrix received_requests = make_transposed(
      exchange.send_rows(make_transposed(View(requests.data(), dimension_count + 2, std::ssize(destinations)))));
  const Matrix responses =
      make_transposed(exchange.return_rows(make_transposed(serve_requests(received_requests, neighbor_count))));

  for (Index r = 0; r < responses.cols(); ++r) {
    NeighborCandidates& result = results[query_indices[r]];
    for (Index j = 0; j < 2 * neighbor_count && responses(j, r) < infinite_distance; j += 2) {
      result.insert_candidate(responses(j, r), static_cast<Index>(responses(j + 1, r)));
    }
    result.prune_candidates();
  }
  return results;
}

PointCloud::Neighbors PointCloud::find_neighbors(View queries, std::span<const Index> ordering_limits,
                                                 Index neighbor_count) const {
  const std::vector<Index> no_limits(ordering_limits.empty() ? queries.rows() : 0, no_ordering_limit);
  if (ordering_limits.empty()) ordering_limits = no_limits;
  linalg::SparsityPatternBuilder builder({index_offset_, index_offset_ + get_local_count()}, queries.rows(),
                                         neighbor_count);
  Vector radii(queries.rows());

  // A candidate takes many times the memory of a pattern entry, so the queries are searched in rounds.
  const Index entry_count = queries.rows() * neighbor_count;
  const Index entries_per_round = std::max<Index>(std::min<Index>(entry_count / 32, 1 << 18), get_thread_count() << 13);
  const Index round_count = comm_.max(ceil_div(entry_count, entries_per_round));
  for (Index round = 0; round < round_count; ++round) {
    const Range batch = get_even_partition(queries.rows(), round_count, round);
    const std::vector<NeighborCandidates> results = search_all_ranks(
        make_transposed(queries.row_block(batch)), ordering_limits.subspan(batch.begin, batch.size()), neighbor_count);
    for (Index q = batch.begin; q < batch.end; ++q) {
      const NeighborCandidates& result = results[q - batch.begin];
      for (const NeighborCandidates::Candidate& neighbor : result.get_candidates())
        builder.add_entry(q, neighbor.index);
      radii[q] = result.get_radius();
    }
  }
  return {std::move(builder).build_pattern(comm_), std::move(radii)};
}

}  // namespace posterium::spatial
