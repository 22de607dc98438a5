#include "posterium/core/timing.hpp"

#include <algorithm>
#include <utility>

namespace posterium {

int PhaseTimer::find_or_add_phase(std::string_view name) {
  const auto index = std::ranges::find(entries_, name, &Entry::name) - entries_.begin();
  if (index == std::ssize(entries_)) entries_.push_back({std::string(name)});
  return static_cast<int>(index);
}

int PhaseTimer::switch_to_phase(int phase) {
  if (current_phase_ != no_phase) entries_[current_phase_].seconds += since_switch_.get_elapsed_seconds();
  since_switch_ = {};
  return std::exchange(current_phase_, phase);
}

}  // namespace posterium
