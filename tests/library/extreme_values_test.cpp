#include <cmath>

#include "library/support.hpp"
#include "posterium/bnn/fit.hpp"
#include "posterium/nngp/fit.hpp"
#include "posterium/np/fit.hpp"
#include "posterium/report/plot.hpp"
#include "posterium/stats/scores.hpp"

namespace posterium::tests {
namespace {

struct Units {
  double factor = 1;
  double offset = 0;

  /// Rounds `values` to multiples of 1/1024 first, so that adding an offset of 1e12 is exact.
  Matrix apply(View values) const {
    return make_matrix(values.rows(), values.cols(),
                       [&](Index i, Index j) { return std::round(1024 * values(i, j)) / 1024 * factor + offset; });
  }
};

constexpr std::array extreme_units{Units{1e150}, Units{1e-150}, Units{1, 1e12}};

/// Fits, saves and loads a model, and predicts its own training rows.
using Pipeline = std::function<stats::Predictions(const io::Dataset&)>;

template <class Model>
Model reload_model(const Model& model) {
  model.save(get_temp_path("extreme.h5"));
  return Model::load(get_world_context(), io::ModelFile::read(get_comm(), get_temp_path("extreme.h5")));
}

/// Returns the table of predictive means and standard deviations, and the scores, converted to unscaled units.
std::pair<Matrix, Vector> run_pipeline(const Pipeline& pipeline, bool is_image, Units input_units, Units target_units) {
  const Matrix x = sample_uniform(48, is_image ? 9 : 2, 1);
  io::Dataset data(get_local_rows(input_units.apply(x)), get_local_rows(target_units.apply(sample_sinusoid(x, 0.1))));
  data.group = get_local_rows(make_matrix(48, 1, [](Index i, Index) { return static_cast<double>(i % 4); }));
  if (is_image) data.schema.image_shape = {3, 3, 1};
  const stats::Predictions predictions = pipeline(data);
  const auto [factor, offset] = target_units;
  const stats::RegressionScores scores = stats::compute_scores(get_comm(), predictions, data.y, {0, 1});
  const auto compute_unscaled_moment = [&](Index i, Index j) {
    return (j == 0 ? predictions.observed(i).mean() - offset : predictions.observed(i).deviation()) / factor;
  };
  return {gather_rows(make_matrix(data.rows(), 2, compute_unscaled_moment)),
          {scores.rmse / factor, scores.mae / factor, scores.crps / factor, scores.nll - std::log(factor)}};
}

void expect_equivariance(const Pipeline& pipeline, bool is_image = false,
                         std::span<const Units> input_units = extreme_units) {
  const auto [expected_table, expected_scores] = run_pipeline(pipeline, is_image, {}, {});
  const auto expect_same = [&](Units inputs, Units targets) {
    SCOPED_TRACE(fmt::format("inputs * {} + {}, targets * {} + {}", inputs.factor, inputs.offset, targets.factor,
                             targets.offset));
    const auto [table, scores] = run_pipeline(pipeline, is_image, inputs, targets);
    // Doubles near 1e12 are 1.2e-4 apart.
    const double tolerance = inputs.offset + targets.offset > 0 ? 5e-3 : 1e-4;
    for (const Range column : split_into_chunks({0, 2}, 1))
      EXPECT_TRUE(is_close(table.col_block(column), expected_table.col_block(column), tolerance));
    EXPECT_THAT(scores, testing::Pointwise(testing::DoubleNear(tolerance), expected_scores));
  };
  for (const Units units : input_units) expect_same(units, {});
  for (const Units units : extreme_units) expect_same({}, units);
  for (const double factor : {1e170, 1e-170})
    EXPECT_THAT(capture_error([&] { run_pipeline(pipeline, is_image, {}, {factor}); }),
                testing::HasSubstr("change its units"));
}

TEST(ExtremeValues, GpIsEquivariantWithEachSolver) {
  for (const char* solver : {"cholesky", "cg", "vecchia", "ski"}) {
    SCOPED_TRACE(std::string(solver));
    gp::Options options;
    options.kernel = "rbf";
    options.solver = solver;
    options.max_steps = 2;
    const Pipeline pipeline = [&](const io::Dataset& data) {
      return reload_model(gp::fit(get_world_context(), data, options)).predict(data.x);
    };
    expect_equivariance(pipeline, false, std::array{Units{1e135}, Units{1e-135}, Units{1, 1e12}});
    EXPECT_THAT(capture_error([&] { run_pipeline(pipeline, false, {1e170}, {}); }),
                testing::HasSubstr("rescale it or exclude it with --ignore"));
  }
}

TEST(ExtremeValues, GpUsesTargetUnitsForFixedHyperparametersAndKnownNoise) {
  const auto fit_scaled = [](double factor) {
    const Matrix x = sample_uniform(30, 1, 1);
    const double variance = factor * factor;
    io::Dataset data(get_local_rows(x), get_local_rows(Units{factor}.apply(sample_sinusoid(x, 0.1))));
    data.noise = make_matrix(data.rows(), 1, [&](Index, Index) { return 0.005 * variance; });
    gp::Options options;
    options.kernel = fmt::format("rbf(variance=fixed({}))", 2 * variance);
    gp::Model model = gp::fit(get_world_context(), data, options);
    const gp::Covariance fitted = model.get_metadata().get_hyperparameters();
    EXPECT_EQ(fitted[1].value, 2 * variance);
    return Vector{fitted[0].value, fitted.noise.value / variance,
                  model.get_metadata().fit_statistics.log_marginal_likelihood + 30 * std::log(factor),
                  gather_rows(model.sample(data.x, {.with_noise = true}, data.noise))(0, 0) / factor};
  };
  for (const double factor : {1e150, 1e-150})
    EXPECT_THAT(fit_scaled(factor), testing::Pointwise(testing::DoubleNear(1e-4), fit_scaled(1)));
}

TEST(ExtremeValues, NngpIsEquivariantWithEachNormalization) {
  for (const nngp::Architecture architecture : {nngp::Architecture::dense, nngp::Architecture::conv}) {
    nngp::Options options{.network = {.depth = 1}, .architecture = architecture};
    const Pipeline pipeline = [&](const io::Dataset& data) {
      return reload_model(nngp::fit(get_world_context(), data, options)).predict(data.x);
    };
    for (const stats::NormalizationKind normalization :
         {stats::NormalizationKind::row, stats::NormalizationKind::column}) {
      options.normalize = normalization;
      expect_equivariance(pipeline, true, std::array{Units{1e170}, Units{1e-170}, Units{1, 1e12}});
    }
    options.normalize = stats::NormalizationKind::none;
    for (const Units units : extreme_units)
      EXPECT_THAT(capture_error([&] { run_pipeline(pipeline, true, units, {}); }), testing::HasSubstr("--normalize"));
  }
}

TEST(ExtremeValues, BnnIsEquivariantForTablesAndImages) {
  const Pipeline pipeline = [](const io::Dataset& data) {
    return reload_model(bnn::fit(get_world_context(), data, {.layers = "dense:8", .epochs = 5})).predict(data.x);
  };
  expect_equivariance(pipeline);
  expect_equivariance(pipeline, true, std::array{Units{1e170}, Units{1e-170}, Units{1, 1e12}});
}

TEST(ExtremeValues, NpIsEquivariant) {
  np::Options options{.architecture = np::Architecture::make_preset(np::Variant::np), .steps = 3};
  options.architecture.width = 8;
  expect_equivariance([&](const io::Dataset& data) {
    return reload_model(np::fit(get_world_context(), data, options))
        .predict(data.all_gather(get_comm()), data)
        .predictions;
  });
}

TEST(ExtremeValues, RmsAndAxisLabelsKeepTheirPrecision) {
  for (const double factor : {1e200, 1e-200})
    EXPECT_NEAR(stats::compute_rms(get_comm(), Vector{factor, -7 * factor}) / factor, 5, 1e-14);
  const std::string svg = report::Plot({"x", 1e12, 1e12 + 1}, {"y", 0, 1e-150}).to_svg();
  EXPECT_THAT(svg, testing::HasSubstr(">1000000000000.4<"));
  EXPECT_THAT(svg, testing::HasSubstr(">1e-150<"));
}

}  // namespace
}  // namespace posterium::tests
