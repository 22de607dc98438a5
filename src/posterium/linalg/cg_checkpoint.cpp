#include "posterium/linalg/cg_checkpoint.hpp"

#include <cmath>

#include "posterium/parallel/row_exchange.hpp"

namespace posterium::linalg {

parallel::CheckpointState CgCheckpoint::pack_state() const {
  Vector scalars{static_cast<double>(comm.size()), static_cast<double>(result.iteration_count + 1)};
  for (Index j = 0; j < std::ssize(initial_energies); ++j) {
    const auto& [step_lengths, energies] = result.lanczos_coefficients[j];
    scalars.insert(scalars.end(), {initial_energies[j], static_cast<double>(step_lengths.size()),
                                   static_cast<double>(energies.size())});
    scalars.append_range(step_lengths);
    scalars.append_range(energies);
  }
  return {{"solve_vectors", concatenate_columns(result.solution, concatenate_columns(result.residual, directions))},
          {"solve_numbers", Matrix(as_column(scalars).row_block(comm.share(std::ssize(scalars))))}};
}

void CgCheckpoint::restore_state(parallel::Checkpoint& checkpoint) const {
  const parallel::CheckpointState saved = checkpoint.take_saved_state("solve_");
  const Index rhs_count = std::ssize(initial_energies);
  if (saved.empty() || saved.at("solve_vectors").cols() != 3 * rhs_count) return;
  const Matrix scalars = comm.all_gather_rows(saved.at("solve_numbers"));
  if (scalars(0, 0) != comm.size()) return;
  std::vector<LanczosCoefficients> coefficients;
  for (const double* record = scalars.data() + 2; std::ssize(coefficients) < rhs_count;) {
    const double expected_energy = initial_energies[coefficients.size()];
    if (!(std::abs(record[0] - expected_energy) <= 1e-9 * expected_energy)) return;
    const double* energies = record + 3 + static_cast<Index>(record[1]);
    const double* record_end = energies + static_cast<Index>(record[2]);
    coefficients.push_back({{record + 3, energies}, {energies, record_end}});
    record = record_end;
  }
  const Matrix vectors = parallel::redistribute_rows(comm, saved.at("solve_vectors"), directions.rows());
  result = {Matrix(vectors.col_block({0, rhs_count})), Matrix(vectors.col_block({rhs_count, 2 * rhs_count})),
            coefficients, static_cast<Index>(scalars(1, 0))};
  directions = Matrix(vectors.col_block({2 * rhs_count, 3 * rhs_count}));
  // A converged column has one more energy than step lengths.
  active_columns = list_indices_where(rhs_count, [&](Index j) {
    return coefficients[j].step_lengths.size() == coefficients[j].residual_energies.size();
  });
}

}  // namespace posterium::linalg
