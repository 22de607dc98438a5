#pragma once

#include "posterium/gp/solvers/ski/banded_covariance.hpp"
#include "posterium/gp/solvers/solver.hpp"

namespace posterium::gp {

/// The stored state of a banded posterior. All but `cells` is replicated.
struct BandedFit {
  grid::Grid grid;
  grid::UpperBandMatrix r;
  Matrix weights;    ///< The mean is k(x, nodes) times these.
  double noise = 0;  ///< σ²
  /// A row for each of this rank's cells: its coordinate and its noise variance. Only joint samples use them.
  Matrix cells;
};

/// `factor` is the result of `factorize_banded_covariance` for `fit`.
std::unique_ptr<Posterior> make_banded_posterior(parallel::Context& context, const kernels::Kernel& kernel,
                                                 BandedFit fit, linalg::BandMatrix factor);
std::unique_ptr<Posterior> load_banded_posterior(parallel::Context& context, const kernels::Kernel& kernel,
                                                 const io::Arrays& arrays);

}  // namespace posterium::gp
