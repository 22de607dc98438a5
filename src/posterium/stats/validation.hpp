#pragma once

#include "posterium/stats/classification.hpp"
#include "posterium/stats/predictive.hpp"

/// Validation common to all model families. The functions that take a communicator are collective.
namespace posterium::stats {

/// These throw an input error if an option is invalid or differs between ranks.
void check_options(const parallel::Communicator& comm, const SampleOptions& options);
void check_options(const parallel::Communicator& comm, const AbstentionOptions& abstention);
void check_monte_carlo_options(const parallel::Communicator& comm, Index sample_count, std::uint64_t seed);

/// The range of a target's standard deviation in which variances are normal doubles, with a margin of 100.
inline constexpr double min_target_scale = 1e-153;
inline constexpr double max_target_scale = 1e153;
/// Throws an input error if `standard_deviation` is outside that range.
void check_target_scale(double standard_deviation);
/// Checks each nonzero entry, and also throws if their ratio exceeds 1e30, as the targets of one solve have one unit.
void check_target_scales(Vector standard_deviations);

/// A divisor that brings `standard_deviation` near 1, so that a solver's products of variances stay in range. It is a
/// power of two, so the division is exact. It is 1 if `standard_deviation` lies in (1e-12, 1e12).
double choose_target_unit(double standard_deviation);

/// Throws a numerical error if a mean or a variance in `predictions` is not finite on any rank.
void check_finite(const parallel::Communicator& comm, const Predictions& predictions);

}  // namespace posterium::stats
