#include "library/support.hpp"
#include "posterium/core/counter_rng.hpp"
#include "posterium/formulas/normal.hpp"
#include "posterium/parallel/moments.hpp"
#include "posterium/stats/scores.hpp"

namespace posterium::tests {
namespace {

using stats::Transform;

TEST(Moments, AreAccurateAtExtremeScales) {
  for (const double unit : {1e-300, 1.0, 1e300}) {
    const Matrix x = make_matrix(2, 2, [&](Index i, Index j) { return unit * static_cast<double>(3 + 4 * i * j); });
    const std::vector<parallel::Moments> moments = parallel::compute_column_moments(get_comm(), get_local_rows(x));
    EXPECT_EQ(moments[0].standard_deviation, 0);
    EXPECT_DOUBLE_EQ(moments[1].mean, 5 * unit);
    EXPECT_DOUBLE_EQ(moments[1].standard_deviation, 2 * unit);
  }
}

TEST(CounterRng, MatchesRandom123TestVectors) {
  EXPECT_THAT(generate_philox({0x243f6a8885a308d3, 0x13198a2e03707344}, 0xa4093822299f31d0),
              testing::ElementsAre(0x0a5e742c2997341cU, 0xb0f883d38000de5dU));
  EXPECT_THAT(generate_threefry(0x243f6a88, 0x85a308d3, 0x0370734413198a2e),
              testing::ElementsAre(0xba3e4725U, 0xf27d669eU));
}

TEST(Normal, MatchesKnownQuantiles) {
  EXPECT_NEAR(formulas::compute_central_quantile(0.95), 1.959963984540054, 1e-13);
  EXPECT_NEAR(formulas::compute_central_quantile(0.999999), 4.891638475698, 1e-9);
}

TEST(Predictive, MatchesNumericalIntegration) {
  for (const Transform transform : {Transform::none, Transform::log, Transform::log1p, Transform::sqrt}) {
    const stats::Predictive predictive{transform, 0.6, 0.5};
    const auto compute_cdf = [&](double y) {
      const double z = stats::apply_transform(transform, y);
      return std::isnan(z) ? 0 : formulas::compute_normal_cdf((z - predictive.location) / predictive.scale);
    };
    constexpr double step = 1e-3;
    constexpr double observation = 1.3;
    double mean = 0;
    double second_moment = 0;
    double crps = 0;
    for (int i = -5000; i < 60'000; ++i) {
      const double y = (i + 0.5) * step;
      const double mass = compute_cdf((i + 1) * step) - compute_cdf(i * step);
      mean += y * mass;
      second_moment += y * y * mass;
      crps += std::pow(compute_cdf(y) - (y > observation ? 1 : 0), 2) * step;
    }
    EXPECT_NEAR(predictive.mean(), mean, 2e-4);
    EXPECT_NEAR(predictive.deviation(), std::sqrt(second_moment - mean * mean), 2e-4);
    EXPECT_NEAR(predictive.compute_crps(observation), crps, 2e-4);
    EXPECT_NEAR(std::exp(predictive.compute_log_density(observation)),
                (compute_cdf(observation + 1e-6) - compute_cdf(observation - 1e-6)) / 2e-6, 1e-7);
  }
}

TEST(RegressionScores, AreAveragedOverAllRanks) {
  const Matrix targets = get_local_rows(as_column(Vector{2, -6}));
  const auto make_constant = [&](double value) {
    return make_matrix(targets.rows(), 1, [=](Index, Index) { return value; });
  };
  const stats::RegressionScores scores = stats::compute_scores(
      get_comm(), {Transform::none, make_constant(0), make_constant(3), make_constant(1)}, targets, {0, 1});
  EXPECT_DOUBLE_EQ(scores.rmse, std::sqrt(20));
  EXPECT_DOUBLE_EQ(scores.mae, 4);
  EXPECT_DOUBLE_EQ(scores.nll, 2.5 + std::log(2) + formulas::log_two_pi / 2);
  EXPECT_DOUBLE_EQ(scores.coverage95, 0.5);
}

}  // namespace
}  // namespace posterium::tests
