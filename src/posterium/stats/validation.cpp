#include "posterium/stats/validation.hpp"

#include <cmath>

#include "posterium/parallel/agreement.hpp"

namespace posterium::stats {

void check_options(const parallel::Communicator& comm, const SampleOptions& options) {
  parallel::require_agreement(comm, {{"options.sample_count", options.sample_count},
                                     {"options.seed", options.seed},
                                     {"options.with_noise", options.with_noise}});
  if (options.sample_count < 1) throw_input_error("--count must be at least 1, not {}", options.sample_count);
}

void check_options(const parallel::Communicator& comm, const AbstentionOptions& abstention) {
  parallel::require_agreement(
      comm, {{"abstention.fraction", abstention.fraction}, {"abstention.max_uncertainty", abstention.max_uncertainty}});
  if (std::isnan(abstention.max_uncertainty.value_or(0)))
    throw_input_error("--abstain-above must be a number, not NaN");
}

void check_monte_carlo_options(const parallel::Communicator& comm, Index sample_count, std::uint64_t seed) {
  parallel::require_agreement(comm, {{"monte_carlo.count", sample_count}, {"monte_carlo.seed", seed}});
  if (sample_count < 1) throw_input_error("--samples must be at least 1, not {}", sample_count);
}

void check_target_scale(double standard_deviation) {
  if (!(standard_deviation >= min_target_scale && standard_deviation <= max_target_scale))
    throw_input_error("a target with scale {:g} has a variance that cannot be represented; change its units",
                      standard_deviation);
}

void check_target_scales(Vector standard_deviations) {
  std::erase(standard_deviations, 0);
  if (standard_deviations.empty()) return;
  std::ranges::for_each(standard_deviations, check_target_scale);
  const auto [min_deviation, max_deviation] = std::ranges::minmax(standard_deviations);
  if (min_deviation < 1e-30 * max_deviation) {
    throw_input_error(
        "the targets' standard deviations range from {:g} to {:g}; change their units, or fit them separately",
        min_deviation, max_deviation);
  }
}

double choose_target_unit(double standard_deviation) {
  if (!std::isnormal(standard_deviation) || (standard_deviation > 1e-12 && standard_deviation < 1e12)) return 1;
  return std::exp2(std::ilogb(std::clamp(standard_deviation, min_target_scale, max_target_scale)));
}

void check_finite(const parallel::Communicator& comm, const Predictions& predictions) {
  if (comm.any(!is_all_finite(predictions.location) || !is_all_finite(predictions.latent_variance) ||
               !is_all_finite(predictions.noise_variance)))
    throw_numerical_error("a predicted mean or variance overflows; check the inputs' units, or change the target's");
}

}  // namespace posterium::stats
