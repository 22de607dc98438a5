#pragma once

#include "posterium/model/model.hpp"

namespace posterium::model {

/// The options that every family's `sample` takes.
inline stats::SampleOptions to_family_options(const SampleOptions& options) {
  return {options.count, options.seed, options.with_noise};
}

}  // namespace posterium::model
