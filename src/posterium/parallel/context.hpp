#pragma once

#include "posterium/core/log.hpp"
#include "posterium/core/timing.hpp"
#include "posterium/parallel/checkpoint.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// The processor that runs the kernel evaluations and the dense linear algebra.
enum class Device { automatic, cpu, cuda };

/// The execution context of a job: its communicator, log, timers, checkpoint and device. It must outlive the models
/// created with it.
struct Context {
 private:
  std::shared_ptr<const Subcommunicator> duplicate_;

 public:
  /// Duplicates `communicator`, which the caller may then use or free. Collective.
  explicit Context(const Communicator& communicator);

  /// Throws an input error if `device` is `cuda`. `subject` names the CPU-only feature in the message. Rank-local.
  void require_cpu_allowed(std::string_view subject) const;

  /// The duplicate on which the library sends all messages.
  Communicator comm;
  /// Receives notes and progress reports. The default discards them.
  Log log;
  /// This rank's wall-clock time per phase.
  PhaseTimer phases;
  /// Saves and restores the state of long computations. The default does nothing. Must not be null.
  std::shared_ptr<Checkpoint> checkpoint = std::make_shared<Checkpoint>();
  /// The default, `automatic`, uses a GPU if one is usable and its estimated time is lower. Must be the same on every
  /// rank.
  Device device = Device::automatic;
  /// Output: whether any fit, model or kernel matrix of this context has selected a GPU.
  bool has_chosen_gpu = false;
  /// The maximum order of a dense matrix that every rank factorizes redundantly, which is faster than distributing it.
  /// Must be the same on every rank.
  Index max_replicated_order = 600;
  /// The maximum node count of a grid for which one rank transforms a whole vector. A larger grid uses a slab
  /// decomposition. Must be the same on every rank.
  Index max_replicated_nodes = 4'000'000;
};

}  // namespace posterium::parallel
