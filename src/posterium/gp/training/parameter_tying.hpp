#pragma once

#include "posterium/gp/problem.hpp"
#include "posterium/linalg/trust_region.hpp"

namespace posterium::gp {

inline constexpr Index max_untied_lengthscales = 32;

/// The indices of the lengthscales of `term` that satisfy `is_eligible`, if there are more than
/// `max_untied_lengthscales`; otherwise an empty list.
std::vector<Index> select_high_dimensional_lengthscales(const kernels::Kernel& kernel, const kernels::Term& term,
                                                        const std::function<bool(Index)>& is_eligible);

/// Ties groups of the optimizer's coordinates, so that they take equal steps. With hundreds of lengthscales and few
/// rows, maximum likelihood overfits and the predictive intervals are far too narrow. So a term's lengthscales keep
/// their initial ratios, except those that a score test unties. None is tied if the term has at most
/// `max_untied_lengthscales`, or if there are at least 20 rows for each.
class ParameterTying {
 public:
  /// `free_parameters` lists the parameter index of each coordinate, and `x` holds the coordinates of `current`.
  /// Lengthscales whose ratios differ from those in `initial` were untied by an earlier run, and stay untied.
  ParameterTying(const Covariance& current, const Covariance& initial, const std::vector<Index>& free_parameters,
                 Vector x, Index row_count);

  /// Minimizes `objective` with the ties, and repeats while the score test unties more coordinates. Collective.
  std::optional<linalg::TrustRegionResult> minimize(const parallel::Communicator& comm,
                                                    const linalg::Objective& objective,
                                                    const linalg::TrustRegionOptions& options);

 private:
  std::optional<linalg::TrustRegionResult> minimize_tied(const parallel::Communicator& comm,
                                                         const linalg::Objective& objective,
                                                         linalg::TrustRegionOptions options) const;
  /// Returns whether any coordinate was untied.
  bool untie_by_score_test(const parallel::Communicator& comm, const linalg::QuadraticModel& loss);

  Vector x_;
  /// For each coordinate, the index of the first coordinate in its group.
  std::vector<Index> representatives_;
};

}  // namespace posterium::gp
