// To add a solver, define its SolverEntry in a directory of its own and list it here. No other file may include a
// solver's headers.

#include "posterium/gp/solvers/registry.hpp"

#include "posterium/gp/solvers/cg/solver.hpp"
#include "posterium/gp/solvers/cholesky/solver.hpp"
#include "posterium/gp/solvers/ski/solver.hpp"
#include "posterium/gp/solvers/vecchia/solver.hpp"

namespace posterium::gp {

std::span<const SolverEntry* const> get_solvers() {
  static constexpr std::array solvers{&cholesky_entry, &cg_entry, &vecchia_entry, &ski_entry};
  return solvers;
}

std::vector<std::string> list_solver_names() {
  std::vector<std::string> names{automatic_solver};
  for (const SolverEntry* solver : get_solvers()) names.emplace_back(solver->name);
  return names;
}

const SolverEntry& find_solver(std::string_view name) {
  for (const SolverEntry* solver : get_solvers()) {
    if (solver->name == name) return *solver;
  }
  throw_input_error("unknown solver {}; choose from {}", quote_text(name), format_name_list(list_solver_names()));
}

}  // namespace posterium::gp
