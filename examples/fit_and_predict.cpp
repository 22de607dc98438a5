// Fits a GP to rows that each rank holds in memory, and predicts sin(1).

#include <cmath>

#include "posterium/gp/fit.hpp"

namespace {

void fit_and_predict(MPI_Comm mpi_comm) {
  using namespace posterium;
  parallel::Context context{parallel::Communicator(mpi_comm)};
  const Range local_range = context.comm.share(200);
  Matrix x(local_range.size(), 1);
  Matrix y(local_range.size(), 1);
  for (Index i = 0; i < local_range.size(); ++i) {
    x(i, 0) = 0.03 * static_cast<double>(local_range.begin + i);
    y(i, 0) = std::sin(x(i, 0));
  }

  gp::Model model = gp::fit(context, {x, y});
  const stats::Predictive prediction = model.predict(as_column(Vector{1})).observed(0);
  if (context.comm.is_root()) fmt::print("{:.4f} +- {:.1g}\n", prediction.mean(), prediction.deviation());
}

}  // namespace

int main(int argc, char** argv) {
  int thread_support = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &thread_support);
  fit_and_predict(MPI_COMM_WORLD);
  MPI_Finalize();
}
