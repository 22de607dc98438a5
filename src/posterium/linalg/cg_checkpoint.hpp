#pragma once

#include "posterium/linalg/cg.hpp"

namespace posterium::linalg {

/// Converts the state of conjugate gradients at the end of an iteration to and from checkpoint arrays:
///
/// - "solve_vectors" is [X | residuals | search directions].
/// - "solve_numbers" is the rank count and the iteration count, and then for each column: its initial energy, the
///   lengths of `step_lengths` and `residual_energies`, and their entries.
struct CgCheckpoint {
  const parallel::Communicator& comm;
  Vector initial_energies;  ///< bᵀP⁻¹b for each column, which identifies the solve.
  CgResult& result;
  Matrix& directions;
  std::vector<Index>& active_columns;

  /// This rank's rows of the arrays.
  parallel::CheckpointState pack_state() const;
  /// Takes the arrays from `checkpoint`, and overwrites the referenced state. Ignores the arrays of another solve, or
  /// of another rank count, which orders the rows differently. Collective.
  void restore_state(parallel::Checkpoint& checkpoint) const;
};

}  // namespace posterium::linalg
