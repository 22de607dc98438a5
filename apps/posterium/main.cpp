#include <mpi.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "address_space.hpp"
#include "job.hpp"
#include "posterium/io/hdf5.hpp"

namespace posterium::cli {
namespace {

constexpr double error_barrier_timeout_seconds = 20;

std::vector<Subcommand> list_subcommands() {
  return {
      {"fit gp", "Fit a Gaussian process", "posterium fit gp train.csv --target temp --holdout 0.1 -o model.h5",
       run_fit_gp},
      {"fit nngp", "Fit an infinitely wide network",
       "posterium fit nngp images.npy --labels labels.npy --depth 3 -o model.h5", run_fit_nngp},
      {"fit bnn", "Train a Bayesian neural network",
       "posterium fit bnn images.npy --labels labels.npy --holdout 0.1 -o model.h5", run_fit_bnn},
      {"fit np", "Train a neural process on many tasks",
       "posterium fit np readings.csv --task station --holdout 0.1 -o model.h5", run_fit_np},
      {"predict", "Predict with uncertainty", "posterium predict model.h5 new.csv -o predictions.csv", run_predict},
      {"score", "Measure accuracy and calibration", "posterium score model.h5 test.csv --json", run_score},
      {"sample", "Sample functions from the posterior", "posterium sample model.h5 new.csv --count 10 -o samples.csv",
       run_sample},
      {"kernel gp", "Write a kernel matrix", "posterium kernel gp x.csv --kernel 'rbf(lengthscale=2)' -o K.npy",
       run_kernel_gp},
      {"kernel nngp", "Write the kernel matrix of an infinitely wide network",
       "posterium kernel nngp x.npy --depth 10 --precision single -o K.npy", run_kernel_nngp},
      {"inspect", "Describe a model file", "posterium inspect model.h5", run_inspect},
      {"report", "Write a model's scores and diagnostic plots as an HTML page",
       "posterium report model.h5 test.csv -o report.html", run_report},
      {"scaling", "Tabulate and plot a scaling study", "posterium scaling runs/ -o scaling.html", run_scaling},
      {"generate", "Generate seeded regression data", "posterium generate --rows 1000000 --dims 2 -o data.h5",
       run_generate},
  };
}

std::string format_main_help(const std::vector<Subcommand>& subcommands) {
  std::string text =
      "Bayesian prediction, on one core or under mpirun or srun\nUsage: posterium SUBCOMMAND ...\n\nSubcommands:\n";
  for (const Subcommand& subcommand : subcommands)
    text += fmt::format("  {:<13}{}\n", subcommand.name, subcommand.description);
  return text + "\nEach subcommand has its own --help.\n\nExample:\n  " + subcommands[0].example + '\n';
}

void dispatch_subcommand(parallel::Context& context, std::span<const std::string> arguments) {
  const std::vector<Subcommand> subcommands = list_subcommands();
  std::string name;
  for (std::size_t word_count = 1; word_count <= std::min<std::size_t>(2, arguments.size()); ++word_count) {
    name += (word_count > 1 ? " " : "") + arguments[word_count - 1];
    const auto subcommand = std::ranges::find(subcommands, name, &Subcommand::name);
    if (subcommand == subcommands.end()) continue;
    Job job(context, *subcommand, arguments.subspan(word_count));
    subcommand->run(job);
    return;
  }
  const auto has_flag = [&](std::string_view flag) { return std::ranges::contains(arguments, flag); };
  if (has_flag("--version") || has_flag("--help") || has_flag("-h") || name == "help") {
    if (context.comm.is_root())
      fmt::print("{}", has_flag("--version") ? "posterium " POSTERIUM_VERSION "\n" : format_main_help(subcommands));
    return;
  }
  std::vector<std::string> names;
  std::ranges::transform(subcommands, std::back_inserter(names), &Subcommand::name);
  throw_input_error("{}; choose from {}, or see posterium --help",
                    arguments.empty() ? "no subcommand" : "unknown subcommand " + quote_text(name),
                    format_name_list(names));
}

/// Without a launcher, disables MPI's discovery of networks and devices, which dominates the time of a small job.
void configure_mpi_singleton() {
  for (const char* launcher_variable : {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "SLURM_STEP_ID"}) {
    if (std::getenv(launcher_variable) != nullptr) return;
  }
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  // Concurrent singletons would get the same session directory, and the first to exit would remove it.
  setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
  setenv("HWLOC_COMPONENTS", "no_os,stop", 0);
  setenv("HWLOC_PLUGINS_PATH", "", 0);
}

/// A barrier that returns false unless all ranks enter it within `timeout_seconds`.
bool wait_for_all_ranks(const parallel::Communicator& comm, double timeout_seconds) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(comm.get_handle(), &request);
  int is_complete = 0;
  for (const Stopwatch stopwatch; is_complete == 0 && stopwatch.get_elapsed_seconds() < timeout_seconds;) {
    MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    std::this_thread::yield();
  }
  return is_complete != 0;
}

/// Prints `message` once and returns `exit_code`. An error that did not reach every rank would hang the job, so it
/// aborts the job instead.
int report_error(const parallel::Communicator& error_comm, int exit_code, const std::string& message) {
  if (wait_for_all_ranks(error_comm, error_barrier_timeout_seconds)) {
    if (error_comm.is_root()) fmt::print(stderr, "posterium: {}\n", message);
    return exit_code;
  }
  fmt::print(stderr, "posterium, rank {}: {}\n", error_comm.rank(), message);
  return MPI_Abort(MPI_COMM_WORLD, exit_code);
}

/// Returns the exit code.
int run_program(std::span<const std::string> arguments) {
  parallel::Context context{parallel::Communicator(MPI_COMM_WORLD)};
  // Separate from context.comm, on which other ranks may be blocked in a collective.
  const auto error_comm = parallel::Subcommunicator::split(context.comm, 0);
  try {
    dispatch_subcommand(context, arguments);
    return 0;
  } catch (const Error& error) {
    // HDF5, zlib and PETSc report a failed allocation as an error of their own.
    return report_error(error_comm, std::to_underlying(error.get_code()),
                        error.what() + (is_address_space_exhausted() ? describe_address_space_limit() : ""));
  } catch (const std::bad_alloc&) {
    return report_error(error_comm, std::to_underlying(ErrorCode::input),
                        "out of memory; use more nodes or fewer rows" + describe_address_space_limit());
  } catch (const std::exception& error) {
    return report_error(error_comm, EXIT_FAILURE, error.what());
  }
}

}  // namespace
}  // namespace posterium::cli

int main(int argc, char** argv) {
  // MPI_Init crashes on a failed allocation. Each of its threads maps a stack and a 64 MB malloc arena.
  posterium::cli::require_address_space(std::size_t{256} << 20);
  posterium::cli::configure_mpi_singleton();
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the file size limit then returns an error, as on a full disk.
  posterium::io::initialize_hdf5();
  int thread_support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
  const int exit_code = posterium::cli::run_program(std::vector<std::string>(argv + 1, argv + argc));
  MPI_Finalize();
  return exit_code;
}
