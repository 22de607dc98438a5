#include <gtest/gtest.h>
#include <omp.h>
#include <petscvec.h>

#include <cmath>
#include <csignal>

#include "posterium/bnn/fit.hpp"
#include "posterium/gp/fit.hpp"
#include "posterium/linalg/petsc.hpp"

namespace posterium::tests {
namespace {

/// This rank's rows of a noisy sine wave.
io::Dataset make_dataset(const parallel::Communicator& comm) {
  const Range local_range = comm.share(96);
  io::Dataset data(Matrix(local_range.size(), 1), Matrix(local_range.size(), 1));
  for (Index i = 0; i < local_range.size(); ++i) {
    data.x(i, 0) = Random(1, RandomStream::synthetic_inputs).sample_uniform(local_range.begin + i);
    data.y(i, 0) = std::sin(6 * data.x(i, 0)) +
                   0.05 * Random(1, RandomStream::noise_samples).sample_normal(local_range.begin + i, 0);
  }
  return data;
}

/// Uses ScaLAPACK and FFTW-MPI even at this size, and PETSc if `optimize` is set.
gp::Model fit_gp(parallel::Context& context, const char* solver = "cholesky", bool optimize = true) {
  gp::Options options;
  options.kernel = "rbf(lengthscale=0.3)";
  options.noise = "0.01";
  options.solver = solver;
  options.optimize = optimize;
  options.max_steps = 3;
  context.max_replicated_order = context.max_replicated_nodes = 0;
  return gp::fit(context, make_dataset(context.comm), options);
}

void expect_sine_wave(gp::Model& model) {
  EXPECT_NEAR(model.predict(as_column(Vector{0.4})).location(0, 0), std::sin(2.4), 0.05);
}

void fit_and_check(MPI_Comm comm, const char* solver = "cholesky", bool optimize = true) {
  parallel::Context context{parallel::Communicator(comm)};
  gp::Model model = fit_gp(context, solver, optimize);
  expect_sine_wave(model);
}

/// Sums a distributed PETSc vector, which shows that PETSC_COMM_WORLD spans all ranks.
void expect_working_petsc() {
  linalg::petsc::UniqueHandle<Vec, VecDestroy> vector;
  double sum = 0;
  linalg::petsc::check_status(VecCreateMPI(PETSC_COMM_WORLD, 1, PETSC_DETERMINE, vector.get_address()));
  linalg::petsc::check_status(VecSet(vector, 1));
  linalg::petsc::check_status(VecSum(vector, &sum));
  EXPECT_EQ(sum, parallel::Communicator(MPI_COMM_WORLD).size());
}

std::string get_petsc_option(const char* name) {
  std::array<char, 64> value{};
  linalg::petsc::check_status(PetscOptionsGetString(nullptr, nullptr, name, value.data(), value.size(), nullptr));
  return value.data();
}

auto get_process_state() {
  std::vector<void (*)(int)> signal_handlers;
  for (const int signal : {SIGSEGV, SIGFPE, SIGTERM, SIGPIPE, SIGUSR1}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    signal_handlers.push_back(action.sa_handler);
  }
  std::vector<bool> has_fatal_errors;
  for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_get_errhandler(comm, &handler);
    has_fatal_errors.push_back(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
  }
  return std::tuple(signal_handlers, has_fatal_errors, omp_get_max_threads(), PETSC_COMM_WORLD, PetscInitializeCalled,
                    PetscFinalizeCalled);
}

TEST(Host, InitializesPetscAfterAFit) {
  const int thread_count = omp_get_max_threads();
  omp_set_num_threads(2);
  linalg::petsc::check_status(PetscOptionsSetValue(nullptr, "-host_option", "two words"));
  const auto state = get_process_state();
  parallel::Context context{parallel::Communicator(MPI_COMM_WORLD)};
  gp::Model model = fit_gp(context, "vecchia");
  EXPECT_GT(model.get_metadata().fit_statistics.evaluation_count, 1);
  EXPECT_EQ(get_process_state(), state);
  omp_set_num_threads(thread_count);

  linalg::petsc::check_status(PetscInitializeNoArguments());
  EXPECT_EQ(get_petsc_option("-host_option"), "two words");
  EXPECT_EQ(get_petsc_option("-no_signal_handler"), "");
  expect_working_petsc();
  linalg::petsc::check_status(PetscFinalize());
  expect_sine_wave(model);
}

TEST(Host, UsesPetscAroundAFitAndFinalizesItBetweenFits) {
  linalg::petsc::check_status(PetscInitializeNoArguments());
  expect_working_petsc();
  // The library's solves would fail if they read this option.
  linalg::petsc::check_status(PetscOptionsSetValue(nullptr, "-tao_view", "no_such_viewer:"));
  int error_count = 0;
  const auto count_error = [](MPI_Comm, int, const char*, const char*, PetscErrorCode code, PetscErrorType, const char*,
                              void* counter) {
    ++*static_cast<int*>(counter);
    return code;
  };
  linalg::petsc::check_status(PetscPushErrorHandler(count_error, &error_count));
  const auto state = get_process_state();
  parallel::Context context{parallel::Communicator(MPI_COMM_WORLD)};
  gp::Model model = fit_gp(context, "cg");
  EXPECT_EQ(get_process_state(), state);
  PetscBool was_used = PETSC_TRUE;
  linalg::petsc::check_status(PetscOptionsUsed(nullptr, "tao_view", &was_used));
  EXPECT_EQ(was_used, PETSC_FALSE);
  EXPECT_EQ(get_petsc_option("-tao_view"), "no_such_viewer:");
  EXPECT_EQ(error_count, 0);
  EXPECT_THROW(linalg::petsc::check_status(PetscOptionsSetValue(nullptr, "no_dash", "")), Error);
  EXPECT_GT(error_count, 0);
  expect_working_petsc();
  linalg::petsc::check_status(PetscPopErrorHandler());
  linalg::petsc::check_status(PetscFinalize());

  const auto finalized_state = get_process_state();
  expect_sine_wave(model);
  fit_and_check(MPI_COMM_WORLD);
  EXPECT_EQ(get_process_state(), finalized_state);
}

TEST(Host, KeepsItsPendingWildcardReceives) {
  const std::array comms{MPI_COMM_WORLD, MPI_COMM_SELF};
  std::array<int, 2> received{};
  std::array<MPI_Request, 2> requests{};
  for (std::size_t i = 0; i < comms.size(); ++i)
    MPI_Irecv(&received[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], &requests[i]);
  for (MPI_Comm comm : comms) {
    for (const char* solver : {"cholesky", "cg", "vecchia", "ski"}) fit_and_check(comm, solver, false);
    parallel::Context context{parallel::Communicator(comm)};
    bnn::fit(context, make_dataset(context.comm), {.epochs = 2});
  }
  EXPECT_EQ(parallel::Communicator::get_self().shift_ring(1, Matrix(1, 1), 1).size(), 1);
  const int message = 42;
  for (MPI_Comm comm : comms) MPI_Send(&message, 1, MPI_INT, parallel::Communicator(comm).rank(), 0, comm);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_EQ(received, (std::array{message, message}));
}

TEST(Host, FitsConcurrentlyOnTwoFreedCommunicators) {
  const int color = parallel::Communicator(MPI_COMM_WORLD).rank() % 2;
  MPI_Comm subcommunicator = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, color, 0, &subcommunicator);
  parallel::Context context{parallel::Communicator(subcommunicator)};
  MPI_Comm_free(&subcommunicator);
  // Only the communicator of color 0 optimizes, so only its ranks call PETSc.
  for (const char* solver : {"cholesky", color == 0 ? "vecchia" : "ski"}) {
    gp::Model model = fit_gp(context, solver, color == 0);
    expect_sine_wave(model);
  }
  linalg::petsc::check_status(PetscInitializeNoArguments());
  expect_working_petsc();
  linalg::petsc::check_status(PetscFinalize());
}

}  // namespace
}  // namespace posterium::tests

int main(int argc, char** argv) {
  int thread_level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_level);
  // The context must be safe to destroy after MPI_Finalize.
  const posterium::parallel::Context context{posterium::parallel::Communicator(MPI_COMM_WORLD)};
  if (!context.comm.is_root()) GTEST_FLAG_SET(brief, true);
  testing::InitGoogleTest(&argc, argv);
  const int exit_code = context.comm.max(RUN_ALL_TESTS());
  MPI_Finalize();
  return exit_code;
}
