#pragma once

#include "posterium/io/dataset.hpp"
#include "posterium/stats/predictive.hpp"

namespace posterium::gp {

/// Whether the targets, after `transform`, vary significantly less than the known noise alone implies. The variance of
/// row i is data.noise(i, 0)^noise_power, so `noise_power` is 1 for variances and 2 for standard errors. Collective.
bool is_known_noise_too_large(const parallel::Communicator& comm, const io::Dataset& data, stats::Transform transform,
                              double noise_power);

}  // namespace posterium::gp
