#pragma once

#include <functional>
#include <map>
#include <string>

#include "posterium/core/matrix.hpp"

namespace posterium::parallel {

/// Named matrices whose rows are distributed over the ranks, in rank order.
using CheckpointState = std::map<std::string, Matrix>;

/// The checkpoint/restart interface of long computations. This base class never saves or interrupts;
/// `io::CheckpointFile` implements it with a file. Every call is collective.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  /// The tag in the names of temporary files that must persist across a restart. Empty if checkpointing is disabled.
  virtual std::string get_tag() const { return {}; }
  /// Marks a point from which the computation can resume. If a checkpoint is due, saves `make_state()`. If a stop was
  /// requested, saves it and then throws an `ErrorCode::interrupted` error.
  virtual void save_if_due(const std::function<CheckpointState()>& /*make_state*/) {}
  /// Removes and returns the restored matrices whose names start with `prefix`. Their rows are partitioned evenly.
  virtual CheckpointState take_saved_state(const std::string& /*prefix*/) { return {}; }

  /// Memoizes a sequence of expensive steps with small results, which must be the same on every rank. After a restart,
  /// returns the saved result of the next step if its `key` matches; otherwise calls `compute` and records the result.
  virtual Vector replay_or_compute(const Vector& /*key*/, const std::function<Vector()>& compute) { return compute(); }
};

}  // namespace posterium::parallel
