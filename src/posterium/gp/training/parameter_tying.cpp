#include "posterium/gp/training/parameter_tying.hpp"

#include <cmath>

namespace posterium::gp {
namespace {

constexpr Index min_rows_per_lengthscale = 20;

/// The predicted decrease of `loss` from a step in coordinate `i` alone. The step is a relative change of the positive
/// quantity eˣ, so it is at least −1.
double predict_decrease(const linalg::QuadraticModel& loss, Index i) {
  const double slope = loss.gradient[i];
  const double curvature = loss.curvature(i, i);
  if (!(curvature > 0)) return 0;
  const double step = std::max(-1.0, -slope / curvature);
  return -step * (slope + step * curvature / 2);
}

}  // namespace

std::vector<Index> select_high_dimensional_lengthscales(const kernels::Kernel& kernel, const kernels::Term& term,
                                                        const std::function<bool(Index)>& is_eligible) {
  std::vector<Index> selected = list_indices(term.parameter_range);
  std::erase_if(selected, [&](Index p) {
    return kernel.parameters[p].kind != kernels::ParameterKind::lengthscale || !is_eligible(p);
  });
  if (std::ssize(selected) <= max_untied_lengthscales) selected.clear();
  return selected;
}

ParameterTying::ParameterTying(const Covariance& current, const Covariance& initial,
                               const std::vector<Index>& free_parameters, Vector x, Index row_count)
    : x_(std::move(x)), representatives_(list_indices({0, std::ssize(free_parameters)})) {
  for (const kernels::Term& term : current.kernel.terms) {
    std::vector<Index> coordinates = select_high_dimensional_lengthscales(
        current.kernel, term, [&](Index p) { return std::ranges::contains(free_parameters, p); });
    if (row_count >= min_rows_per_lengthscale * std::ssize(coordinates)) continue;
    for (Index& index : coordinates) index = std::ranges::find(free_parameters, index) - free_parameters.begin();
    const auto get_ratio = [&](Index i) {
      return current[free_parameters[i]].value / initial[free_parameters[i]].value;
    };
    const auto has_equal_ratio = [&](Index i, Index j) { return std::abs(get_ratio(i) / get_ratio(j) - 1) < 1e-9; };
    const Index representative = std::ranges::max(coordinates, {}, [&](Index i) {
      return std::ranges::count_if(coordinates, [&](Index j) { return has_equal_ratio(i, j); });
    });
    for (const Index i : coordinates) representatives_[i] = has_equal_ratio(i, representative) ? representative : i;
  }
}

std::optional<linalg::TrustRegionResult> ParameterTying::minimize(const parallel::Communicator& comm,
                                                                  const linalg::Objective& objective,
                                                                  const linalg::TrustRegionOptions& options) {
  if (representatives_ == list_indices({0, std::ssize(x_)}))
    return linalg::minimize_trust_region(comm, objective, x_, options);
  std::optional<linalg::TrustRegionResult> best = minimize_tied(comm, objective, options);
  while (best && best->has_converged && options.max_steps > 0) {
    x_ = best->x;
    const std::optional<linalg::QuadraticModel> loss = objective(x_);
    if (comm.any(!loss) || !untie_by_score_test(comm, loss.value_or(linalg::QuadraticModel{}))) break;
    std::optional<linalg::TrustRegionResult> next = minimize_tied(comm, objective, options);
    if (!next) break;
    next->improvement += best->improvement;
    best = std::move(next);
  }
  return best;
}

std::optional<linalg::TrustRegionResult> ParameterTying::minimize_tied(const parallel::Communicator& comm,
                                                                       const linalg::Objective& objective,
                                                                       linalg::TrustRegionOptions options) const {
  // The reduced coordinates are the offsets of the groups from `x_`.
  const auto unique_representatives =
      list_indices_where(std::ssize(x_), [&](Index i) { return representatives_[i] == i; });
  const Index group_count = std::ssize(unique_representatives);
  std::vector<Index> group_indices;
  group_indices.reserve(representatives_.size());
  for (const Index representative : representatives_)
    group_indices.push_back(std::ranges::lower_bound(unique_representatives, representative) -
                            unique_representatives.begin());
  const Vector lower_bounds = std::exchange(options.lower_bounds, Vector(group_count, -INFINITY));
  const Vector upper_bounds = std::exchange(options.upper_bounds, Vector(group_count, INFINITY));
  for (std::size_t i = 0; i < x_.size(); ++i) {
    options.lower_bounds[group_indices[i]] =
        std::max(options.lower_bounds[group_indices[i]], std::min(0.0, lower_bounds[i] - x_[i]));
    options.upper_bounds[group_indices[i]] =
        std::min(options.upper_bounds[group_indices[i]], std::max(0.0, upper_bounds[i] - x_[i]));
  }
  const auto expand_offsets = [&](const Vector& offsets) {
    Vector x = x_;
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += offsets[group_indices[i]];
    return x;
  };
  const linalg::Objective reduced_objective = [&](const Vector& offsets) -> std::optional<linalg::QuadraticModel> {
    const std::optional<linalg::QuadraticModel> loss = objective(expand_offsets(offsets));
    if (!loss) return std::nullopt;
    linalg::QuadraticModel reduced_loss{loss->value, Vector(group_count), Matrix(group_count, group_count)};
    for (Index i = 0; i < std::ssize(x_); ++i) {
      reduced_loss.gradient[group_indices[i]] += loss->gradient[i];
      for (Index j = 0; j < std::ssize(x_); ++j)
        reduced_loss.curvature(group_indices[j], group_indices[i]) += loss->curvature(j, i);
    }
    return reduced_loss;
  };
  std::optional<linalg::TrustRegionResult> minimum =
      linalg::minimize_trust_region(comm, reduced_objective, Vector(group_count), options);
  if (minimum) minimum->x = expand_offsets(minimum->x);
  return minimum;
}

// Among p irrelevant inputs, the maximum predicted decrease is about log p. Rank 0's decision is broadcast.
bool ParameterTying::untie_by_score_test(const parallel::Communicator& comm, const linalg::QuadraticModel& loss) {
  const std::vector<Index> previous_representatives = representatives_;
  const double threshold = std::log(static_cast<double>(x_.size()));
  for (const Index representative : list_indices({0, std::ssize(x_)})) {
    std::vector<Index> tied_coordinates;
    for (const Index i :
         list_indices_where(std::ssize(x_), [&](Index j) { return previous_representatives[j] == representative; })) {
      const bool is_tied = predict_decrease(loss, i) <= threshold;
      if (is_tied) tied_coordinates.push_back(i);
      representatives_[i] = is_tied ? tied_coordinates.front() : i;
    }
  }
  comm.broadcast(std::span(representatives_));
  return representatives_ != previous_representatives;
}

}  // namespace posterium::gp
