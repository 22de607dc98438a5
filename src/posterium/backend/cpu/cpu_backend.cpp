#include <atomic>
#include <cmath>

#include "posterium/backend/backend.hpp"
#include "posterium/backend/cpu/cpu_kernel_evaluator.hpp"
#include "posterium/backend/cpu/neighborhood.hpp"

namespace posterium::backend {
namespace {

class CpuBackend final : public Backend {
 public:
  linalg::DenseBackend& get_dense() override { return linalg::get_host_backend(); }
  std::optional<DeviceResources> get_device_resources() override { return std::nullopt; }

  std::unique_ptr<KernelEvaluator> make_kernel_evaluator(const kernels::Kernel& kernel, View row_points,
                                                         View col_points) override {
    return make_cpu_kernel_evaluator(kernel, row_points, col_points);
  }

  bool regress_neighborhoods(const NeighborhoodBatch& batch, linalg::SparseMatrix& inverse_factor) override {
    auto neighborhoods = make_per_thread(
        Neighborhood(batch.kernel, batch.nugget, batch.points, batch.features, batch.neighbors.max_row_length));
    std::atomic<bool> is_positive_definite = true;
    const auto regress_points = [&](Range points, int thread) {
      Neighborhood& neighborhood = neighborhoods[thread];
      for (Index i = points.begin; i < points.end && is_positive_definite; ++i) {
        neighborhood.gather_members(batch.neighbors.row(i), as_column(batch.points[i]));
        if (!neighborhood.regress_point(as_column(batch.features[i])) || !(neighborhood.get_variance() > 0)) {
          is_positive_definite = false;
          return;
        }
        add_scaled(1 / std::sqrt(neighborhood.get_variance()), as_column(neighborhood.get_contrast()),
                   as_mutable_column(inverse_factor.row(i)));
      }
    };
    parallel_for_chunks(batch.neighbors.rows(), 128, regress_points, Schedule::dynamic);
    return is_positive_definite;
  }
};

}  // namespace

Backend& get_cpu_backend() {
  static CpuBackend backend;
  return backend;
}

}  // namespace posterium::backend
