#pragma once

#include <petscsys.h>

#include "posterium/linalg/petsc_scope.hpp"

namespace posterium::linalg::petsc {

/// Throws a numerical error unless `code` is zero.
void check_status(PetscErrorCode code);

/// The communicator of the library's PETSc objects, which contains only this rank.
MPI_Comm get_communicator();

/// Owns a PETSc object, and calls `Destroy` on it.
template <class Handle, PetscErrorCode (*Destroy)(Handle*)>
class UniqueHandle {
 public:
  UniqueHandle() = default;
  UniqueHandle(const UniqueHandle&) = delete;
  UniqueHandle& operator=(const UniqueHandle&) = delete;
  ~UniqueHandle() { static_cast<void>(Destroy(&handle_)); }

  operator Handle() const { return handle_; }
  /// The output argument for the PETSc function that creates the object.
  Handle* get_address() { return &handle_; }

 private:
  Handle handle_ = nullptr;
};

/// During its lifetime, PETSc is initialized, returns error codes without printing, and uses a private options
/// database. It must outlive the library's PETSc objects. Rank-local.
class Environment {
 public:
  Environment();
  ~Environment();

 private:
  Scope scope_;
  UniqueHandle<PetscOptions, PetscOptionsDestroy> options_;
};

}  // namespace posterium::linalg::petsc
