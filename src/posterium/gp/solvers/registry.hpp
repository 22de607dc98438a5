#pragma once

#include "posterium/gp/solvers/solver_entry.hpp"

namespace posterium::gp {

/// Every solver, in the order in which `auto` prefers them.
std::span<const SolverEntry* const> get_solvers();

/// The choices of `--solver`: `auto`, then every solver's name.
std::vector<std::string> list_solver_names();

/// Throws an input error that lists the choices if no solver is named `name`.
const SolverEntry& find_solver(std::string_view name);

}  // namespace posterium::gp
