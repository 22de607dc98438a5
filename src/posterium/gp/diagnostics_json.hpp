#pragma once

#include <nlohmann/json.hpp>

#include "posterium/gp/posterior.hpp"

namespace posterium::gp {

void to_json(nlohmann::json& json, const SolverDiagnostics& diagnostics);
void from_json(const nlohmann::json& json, SolverDiagnostics& diagnostics);

/// Adds the keys `error` and `accuracy` to a model's `summary`.
void add_solver_diagnostics(const SolverDiagnostics& diagnostics, io::Json& summary);

}  // namespace posterium::gp
