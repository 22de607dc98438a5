#include "posterium/gp/known_noise.hpp"

#include <cmath>

namespace posterium::gp {

// With k degrees of freedom, the reduced chi-square about the weighted mean is below r with probability at most
// (r·exp(1 − r))^(k/2).
bool is_known_noise_too_large(const parallel::Communicator& comm, const io::Dataset& data, stats::Transform transform,
                              double noise_power) {
  constexpr double max_reduced_chi_square = 0.5;
  constexpr double significance_level = 1e-6;
  const auto sum_weighted = [&](const auto& compute_term) {
    double sum = 0;
    for (Index i = 0; i < data.rows(); ++i) {
      if (data.noise(i, 0) > 0) sum += compute_term(i) / std::pow(data.noise(i, 0), noise_power);
    }
    return comm.sum(sum);
  };
  const auto k = static_cast<double>(
      comm.sum<Index>(std::ranges::count_if(data.noise.flat(), [](double noise) { return noise > 0; })) - 1);
  const double total_weight = sum_weighted([](Index) { return 1.0; });
  double r = 0;
  for (Index t = 0; t < data.y.cols(); ++t) {
    const auto get_target = [&](Index i) { return stats::apply_transform(transform, data.y(i, t)); };
    const double mean = sum_weighted(get_target) / total_weight;
    r = std::max(r, sum_weighted([&](Index i) { return std::pow(get_target(i) - mean, 2); }) / k);
  }
  return k > 0 && r > 0 && r < max_reduced_chi_square && k / 2 * (std::log(r) + 1 - r) < std::log(significance_level);
}

}  // namespace posterium::gp
