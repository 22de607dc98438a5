#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace posterium {

/// Measures wall-clock time since its construction.
class Stopwatch {
 public:
  double get_elapsed_seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Accumulates this rank's wall-clock time per named phase, in order of first use. A nested phase pauses the enclosing
/// phase.
class PhaseTimer {
 public:
  struct Entry {
    std::string name;
    double seconds = 0;
  };

  class Scope {
   public:
    Scope(PhaseTimer& timer, std::string_view name)
        : timer_(timer), enclosing_phase_(timer.switch_to_phase(timer.find_or_add_phase(name))) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { timer_.switch_to_phase(enclosing_phase_); }

   private:
    PhaseTimer& timer_;
    int enclosing_phase_;
  };

  /// Attributes time to the phase `name` until the result is destroyed.
  [[nodiscard]] Scope enter_phase(std::string_view name) { return {*this, name}; }
  const std::vector<Entry>& get_entries() const { return entries_; }

 private:
  static constexpr int no_phase = -1;
  int find_or_add_phase(std::string_view name);
  /// Returns the index of the previous phase.
  int switch_to_phase(int phase);

  std::vector<Entry> entries_;
  int current_phase_ = no_phase;
  Stopwatch since_switch_;
};

}  // namespace posterium
