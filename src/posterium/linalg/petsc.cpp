#include "posterium/linalg/petsc.hpp"

#include <omp.h>
#include <petsctao.h>

#include <optional>
#include <string>
#include <vector>

#include "posterium/core/error.hpp"
#include "posterium/parallel/communicator.hpp"

namespace posterium::linalg::petsc {
namespace {

/// The global state that a host program can access while PETSc is uninitialized, and that PetscInitialize or
/// PetscFinalize overwrites.
struct HostState {
  MPI_Comm world = PETSC_COMM_WORLD;
  PetscBool was_finalized = PetscFinalizeCalled;
  std::vector<std::pair<std::string, std::string>> options;
};

int scope_depth = 0;
/// Has a value while PETSc is initialized by the library.
std::optional<HostState> host_state;

/// Moves the entries out of the global options database.
std::vector<std::pair<std::string, std::string>> take_options() {
  // Setting an option creates the database if there is none.
  check_status(PetscOptionsSetValue(nullptr, "-posterium", nullptr));
  check_status(PetscOptionsClearValue(nullptr, "-posterium"));
  PetscInt count = 0;
  char** names = nullptr;
  char** values = nullptr;
  check_status(PetscOptionsLeftGet(nullptr, &count, &names, &values));
  std::vector<std::pair<std::string, std::string>> options;
  options.reserve(count);
  for (PetscInt i = 0; i < count; ++i)
    options.emplace_back(std::string("-") + names[i], values[i] != nullptr ? values[i] : "");
  check_status(PetscOptionsLeftRestore(nullptr, &count, &names, &values));
  check_status(PetscOptionsClear(nullptr));
  return options;
}

void initialize_petsc() {
  host_state = HostState{.options = take_options()};
  PETSC_COMM_WORLD = get_communicator();
  check_status(PetscOptionsSetValue(nullptr, "-no_signal_handler", "true"));
  check_status(PetscOptionsSetValue(nullptr, "-skip_petscrc", "true"));
  // Some builds of PETSc set the thread count from the environment.
  const int host_thread_count = omp_get_max_threads();
  check_status(PetscInitializeNoArguments());
  omp_set_num_threads(host_thread_count);
  check_status(TaoRegisterDestroy());  // The host may have used TAO and finalized PETSc; see Environment.
}

void finalize_petsc(const HostState& host) {
  // Options from the environment, such as -log_view, are meant for the host's own PetscFinalize.
  static_cast<void>(PetscOptionsClear(nullptr));
  if (PetscInitializeCalled == PETSC_TRUE) static_cast<void>(PetscFinalize());
  PETSC_COMM_WORLD = host.world;
  PetscFinalizeCalled = host.was_finalized;
  for (const auto& [name, value] : host.options)
    static_cast<void>(PetscOptionsSetValue(nullptr, name.c_str(), value.c_str()));
}

}  // namespace

void check_status(PetscErrorCode code) {
  if (code == 0) return;
  const char* description = nullptr;
  static_cast<void>(PetscErrorMessage(code, &description, nullptr));
  throw_numerical_error("PETSc failed with code {}: {}", static_cast<int>(code),
                        description != nullptr ? description : "unknown error");
}

// PETSc replaces the MPI error handler of its communicator, so it gets a duplicate of Communicator::get_self().
MPI_Comm get_communicator() {
  static const auto duplicate = parallel::Subcommunicator::duplicate(parallel::Communicator::get_self());
  return duplicate.get_handle();
}

Scope::Scope() { ++scope_depth; }

Scope::~Scope() {
  if (--scope_depth > 0 || !host_state) return;
  finalize_petsc(*host_state);
  host_state.reset();
}

Environment::Environment() {
  if (PetscInitializeCalled == PETSC_FALSE) initialize_petsc();
  // PetscFinalize empties TAO's registry but leaves it marked as registered, so no solver could be created afterward.
  check_status(PetscRegisterFinalize(TaoRegisterDestroy));
  check_status(PetscOptionsCreate(options_.get_address()));
  check_status(PetscOptionsPush(options_));
  check_status(PetscPushErrorHandler(PetscReturnErrorHandler, nullptr));
}

Environment::~Environment() {
  static_cast<void>(PetscPopErrorHandler());
  static_cast<void>(PetscOptionsPop());
}

}  // namespace posterium::linalg::petsc
