#pragma once

#include "posterium/backend/backend.hpp"
#include "posterium/gp/problem.hpp"
#include "posterium/linalg/linear_operator.hpp"

namespace posterium::gp {

/// A = K + diag(noise), computed by tiles that each serve both triangles. The points are replicated, and the vectors
/// travel half way around the ring of ranks. Construction and products are collective.
class KernelOperator final : public linalg::LinearOperator {
 public:
  /// `points` and `known_noise` hold this rank's rows. Tiles are cached between products in `cache_precision`, in up to
  /// `max_cache_bytes`, or by default in as many bytes as save time.
  KernelOperator(const parallel::Communicator& comm, backend::Backend& backend, const Covariance& covariance,
                 View points, View known_noise, Precision cache_precision = Precision::float64,
                 std::optional<double> max_cache_bytes = {});

  Matrix apply(View x) override;

  /// The largest ‖b − Ax‖/‖b‖ among the columns, estimated from exact entries in a sample of the rows.
  double estimate_relative_residual(View x, View b) const;

  /// Of K between all ranks' points.
  backend::KernelEvaluator& get_evaluator() { return *evaluator_; }
  /// This rank's tiles. Over all ranks they hold every pair of points once.
  const std::vector<linalg::Tile>& get_tiles() const { return tiles_; }

  /// The cache size where entries are cheap. The more ranks share the memory bandwidth, the less a cache saves.
  static double get_default_cache_bytes(int rank_count) { return 1680e6 / std::max(4, rank_count); }
  /// The largest fraction of the free memory that the cache takes.
  static constexpr double max_cache_fraction = 0.5;

 private:
  /// The tiles between this rank's rows and `partner_rows`, those of a rank further around the ring.
  struct Stage {
    Range partner_rows;
    Range tile_indices;
  };
  void assign_tiles();

  parallel::Communicator comm_;
  backend::Backend& backend_;
  kernels::Kernel kernel_;
  Matrix points_;
  Vector noise_;
  Range local_rows_;
  Precision cache_precision_;
  std::unique_ptr<backend::KernelEvaluator> evaluator_;
  std::vector<linalg::Tile> tiles_;
  std::vector<Stage> stages_;
  std::unique_ptr<backend::TileMultiplier> multiplier_;
};

}  // namespace posterium::gp
