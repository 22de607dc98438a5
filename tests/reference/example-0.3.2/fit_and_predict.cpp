// Fits a GP to rows that each rank holds in memory, and predicts sin(1).

#include <cmath>

#include "posterium/gp/fit.hpp"

namespace {

void fit_and_predict(MPI_Comm ranks) {
  using namespace posterium;
  parallel::Context context{parallel::Communicator(ranks)};
  const Range mine = context.comm.share(200);
  Matrix x(mine.size(), 1);
  Matrix y(mine.size(), 1);
  for (Index i = 0; i < mine.size(); ++i) {
    x(i, 0) = 0.03 * static_cast<double>(mine.begin + i);
    y(i, 0) = std::sin(x(i, 0));
  }

  gp::Model model = gp::fit(context, {x, y});
  const stats::Predictive found = model.predict(as_column(Vector{1})).observed(0);
  if (context.comm.is_root()) fmt::print("{:.4f} +- {:.1g}\n", found.mean(), found.deviation());
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  fit_and_predict(MPI_COMM_WORLD);
  MPI_Finalize();
}
