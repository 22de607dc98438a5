#pragma once

namespace posterium::linalg::petsc {

/// If the library initializes PETSc, it finalizes PETSc when the outermost scope ends, so a host program can initialize
/// and finalize PETSc between any two calls. One scope around many solves avoids repeated initialization. Rank-local.
class Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();
};

}  // namespace posterium::linalg::petsc
