#include "posterium/model/model.hpp"

#include "library/support.hpp"
#include "posterium/bnn/fit.hpp"
#include "posterium/nngp/fit.hpp"
#include "posterium/np/fit.hpp"
#include "posterium/stats/scores.hpp"

namespace posterium::tests {
namespace {

using testing::HasSubstr;

constexpr double tolerance = 1e-8;
constexpr double single_precision_tolerance = 1e-5;

io::Dataset make_regression_data(Index row_count, std::uint64_t seed) {
  const Matrix x = sample_uniform(row_count, 2, seed);
  return {get_local_rows(x),
          get_local_rows(concatenate_columns(sample_sinusoid(x, 0.1, seed + 1), sample_sinusoid(x, 0.3, seed + 2)))};
}

io::Dataset make_classification_data(Index row_count, std::uint64_t seed) {
  const Matrix x = sample_uniform(row_count, 2, seed);
  io::Dataset data(get_local_rows(x),
                   get_local_rows(map_rows(x, [](const Vector& point) { return point[0] > point[1] ? 1 : 0; })));
  data.schema.targets[0].kind = io::ColumnKind::category;
  data.schema.targets[0].levels = {"below", "above"};
  return data;
}

/// The rows of five tasks are interleaved, so that each task spans the ranks.
io::Dataset make_task_data(Index row_count, std::uint64_t seed) {
  io::Dataset data = make_regression_data(row_count, seed);
  data.group = get_local_rows(make_matrix(row_count, 1, [](Index i, Index) { return static_cast<double>(i % 5); }));
  return data;
}

/// All rows on rank 0, and a default-constructed data set on the other ranks.
io::Dataset gather_on_root(const io::Dataset& data) {
  const io::Dataset gathered = data.all_gather(get_comm());
  return get_comm().is_root() ? gathered : io::Dataset();
}

gp::Model fit_small_gp(io::Dataset data) {
  gp::Options options;
  options.max_steps = 2;
  return gp::fit(get_world_context(), std::move(data), options);
}

np::Model fit_small_np(io::Dataset data) {
  np::Options options{.architecture = np::Architecture::make_preset(np::Variant::anp), .steps = 5, .min_std = 0.1};
  options.architecture.width = 16;
  return np::fit(get_world_context(), std::move(data), options);
}

std::unique_ptr<model::Model> save_and_load(const auto& fitted) {
  fitted.save(get_temp_path("model.h5"));
  return model::load_model(get_world_context(), get_temp_path("model.h5"));
}

testing::AssertionResult has_equal_rows(View actual, View expected, double max_error = tolerance) {
  return is_close(gather_rows(actual), gather_rows(expected), max_error);
}

void check_regression(model::Model& model, const io::Dataset& query, const stats::Predictions& expected,
                      const model::PredictOptions& options = {}) {
  EXPECT_TRUE(has_equal_rows(model.predict(query, options).to_table(0.9), expected.to_table(0.9)));
  EXPECT_TRUE(has_equal_rows(model.predict_mean(query, options), expected.location));
  const stats::RegressionScores pooled = stats::compute_scores(get_comm(), expected, query.y, {0, 2});
  const stats::RegressionScores second = stats::compute_scores(get_comm(), expected, query.y, {1, 2});
  const Index row_count = get_comm().sum(query.rows());
  for (const io::Dataset& data : {query, gather_on_root(query)}) {
    io::Json scores = model.score(data, {options}).scores;
    EXPECT_EQ(scores["rows"], row_count);
    EXPECT_NEAR(scores["rmse"], pooled.rmse, single_precision_tolerance);
    EXPECT_NEAR(scores["nll"], pooled.nll, single_precision_tolerance * std::max(1.0, pooled.nll));
    EXPECT_NEAR(scores["targets"][query.schema.targets[1].name]["crps"], second.crps, single_precision_tolerance);
  }
}

void check_classification(model::Model& model, io::Dataset query, const stats::Classification& expected,
                          const model::PredictOptions& options) {
  EXPECT_TRUE(has_equal_rows(model.classify(query, options).to_table(), expected.to_table()));
  EXPECT_EQ(model.has_aleatoric_uncertainty(), expected.aleatoric.cols() > 0);
  const stats::ClassificationScores expected_scores = stats::compute_scores(get_comm(), expected, query.y);
  io::Json scores = model.score(gather_on_root(query), {options}).scores;
  EXPECT_EQ(scores["accuracy"], expected_scores.accuracy);
  EXPECT_NEAR(scores["nll"], expected_scores.nll, single_precision_tolerance);

  query.y = Matrix(query.rows(), 0);
  scores = model.score(query, {options}).scores;
  EXPECT_FALSE(scores.contains("accuracy"));
  EXPECT_EQ(scores["abstained"], expected_scores.abstention_rate);
  EXPECT_THAT(capture_error([&] { model.predict(query); }), HasSubstr("a classifier does not support predict"));
  EXPECT_THAT(capture_error([&] { model.sample(query); }), HasSubstr("a classifier does not support sample"));
}

TEST(Model, MatchesGp) {
  io::Dataset query = make_regression_data(12, 5);
  query.noise = get_local_rows(sample_uniform(12, 1, 9));
  gp::Model fitted = fit_small_gp(make_regression_data(60, 1));
  const stats::Predictions expected = fitted.predict(query.x, query.noise);
  const auto loaded = save_and_load(fitted);
  EXPECT_EQ(loaded->get_family(), model::Family::gp);
  EXPECT_EQ(loaded->get_summary()["kernel"], fitted.get_metadata().get_summary()["kernel"]);
  check_regression(*loaded, query, expected);
  EXPECT_TRUE(has_equal_rows(loaded->sample(query, {.count = 3, .seed = 7, .with_noise = true}),
                             fitted.sample(query.x, {3, 7, true}, query.noise), 1e-6));

  const auto wrapped = model::make_model(get_world_context(), std::move(fitted));
  check_regression(*wrapped, query, expected);
  check_regression(*save_and_load(*wrapped), query, expected);
}

TEST(Model, MatchesNngp) {
  const io::Dataset query = make_regression_data(12, 5);
  nngp::Model regressor = nngp::fit(get_world_context(), make_regression_data(60, 1), {.network = {}, .noise = 0.1});
  const auto loaded = save_and_load(regressor);
  EXPECT_EQ(loaded->get_summary(), regressor.get_summary());
  check_regression(*loaded, query, regressor.predict(query.x));
  EXPECT_TRUE(has_equal_rows(loaded->sample(query, {.count = 3, .seed = 7}), regressor.sample(query.x, {3, 7}), 1e-6));

  const io::Dataset labeled = make_classification_data(20, 5);
  nngp::Model classifier =
      nngp::fit(get_world_context(), make_classification_data(60, 1), {.network = {}, .noise = 0.1});
  check_classification(*save_and_load(classifier), labeled, classifier.classify(labeled.x, {0.3}),
                       {.abstention = {0.3}});
}

TEST(Model, MatchesBnn) {
  const bnn::Options options{.layers = "dense:8", .epochs = 3};
  const io::Dataset query = make_regression_data(12, 5);
  const bnn::Model regressor = bnn::fit(get_world_context(), make_regression_data(60, 1), options);
  const auto loaded = save_and_load(regressor);
  EXPECT_EQ(loaded->get_summary(), regressor.get_summary());
  check_regression(*loaded, query, regressor.predict(query.x));
  check_regression(*loaded, query, regressor.predict(query.x, {3, 7}), {.samples = 3, .seed = 7});
  EXPECT_TRUE(has_equal_rows(loaded->sample(query, {.count = 3, .seed = 7}), regressor.sample(query.x, {3, 7})));

  const io::Dataset labeled = make_classification_data(20, 5);
  const bnn::Model classifier = bnn::fit(get_world_context(), make_classification_data(60, 1), options);
  check_classification(*save_and_load(classifier), labeled, classifier.classify(labeled.x, {0.3}, {3, 7}),
                       {.samples = 3, .seed = 7, .abstention = {0.3}});
}

TEST(Model, MatchesNpForAnyRowDistribution) {
  const np::Model fitted = fit_small_np(make_task_data(60, 1));
  const auto loaded = save_and_load(fitted);
  EXPECT_EQ(loaded->get_summary(), fitted.get_summary());

  // np::Model takes whole tasks, so every rank computes the reference for all rows.
  const io::Dataset context = make_task_data(20, 5);
  const io::Dataset query = make_task_data(15, 9);
  const io::Dataset global_context = context.all_gather(get_comm());
  const io::Dataset global_query = query.all_gather(get_comm());
  const auto [predictions, log_densities] = fitted.predict(global_context, global_query, {4, 7});
  const Matrix samples = fitted.sample(global_context, global_query, {3, 7}, true);
  const double log_likelihood = std::reduce(log_densities.begin(), log_densities.end()) / 15;

  for (const auto& [context_rows, query_rows] :
       {std::pair(context, query), std::pair(gather_on_root(context), gather_on_root(query))}) {
    const model::PredictOptions options{.context = &context_rows, .samples = 4, .seed = 7};
    EXPECT_TRUE(is_close(gather_rows(loaded->predict(query_rows, options).to_table(0.9)), predictions.to_table(0.9),
                         single_precision_tolerance));
    const Matrix local_samples =
        loaded->sample(query_rows, {.count = 3, .seed = 7, .context = &context_rows, .autoregressive = true});
    EXPECT_TRUE(is_close(gather_rows(local_samples), samples, single_precision_tolerance));
    io::Json scores = loaded->score(query_rows, {options}).scores;
    EXPECT_EQ(scores["tasks"], 5);
    EXPECT_NEAR(scores["log_likelihood"], log_likelihood, single_precision_tolerance * std::abs(log_likelihood));
  }

  const io::Dataset no_rows;
  EXPECT_TRUE(has_equal_rows(loaded->predict_mean(query, {.context = &no_rows}),
                             fitted.predict(no_rows, query).predictions.location));
  EXPECT_EQ(loaded->score(make_task_data(40, 3)).scores["rows"], 20);
  EXPECT_EQ(loaded->score(gather_on_root(make_task_data(40, 3)), {.context_fraction = 0.25}).scores["rows"], 30);
}

TEST(Model, ScoresImagesAndGeneratedTasks) {
  io::Dataset images(get_local_rows(sample_uniform(6, 16, 1)), get_local_rows(Matrix(6, 0)));
  images.schema.image_shape = {4, 4, 1};
  const auto image_model = save_and_load(fit_small_np(images));
  EXPECT_EQ(image_model->get_task_metadata()->image_shape, images.schema.image_shape);
  EXPECT_EQ(image_model->score(gather_on_root(images)).scores["rows"], 6 * 14);
  images.schema.image_shape = {2, 8, 1};
  EXPECT_THAT(capture_error([&] { image_model->score(images); }), HasSubstr("data.schema.image_shape differs"));

  const np::Model fitted =
      np::fit(get_world_context(), np::make_generated_tasks("gp:rbf"), {.architecture = {}, .steps = 2});
  const np::ContextTargetSplit split = np::generate_evaluation_tasks(get_comm(), "gp:rbf", 4, 7);
  const np::TaskScores expected(get_comm(), fitted.get_metadata(), split,
                                fitted.predict(split.context, split.targets).log_densities);
  const auto loaded = save_and_load(fitted);
  EXPECT_EQ(loaded->get_task_metadata()->generator, "gp:rbf");
  EXPECT_NEAR(loaded->score_generated_tasks("gp:rbf", 4, {.seed = 7}).scores["log_likelihood"], expected.log_likelihood,
              tolerance);
}

TEST(Model, RejectsUnsupportedOperations) {
  const io::Dataset data = make_task_data(20, 1);
  const auto gp_model = model::make_model(get_world_context(), fit_small_gp(data));
  EXPECT_THAT(capture_error([&] { gp_model->classify(data); }), HasSubstr("gp models do not support classify"));
  EXPECT_THAT(capture_error([&] { gp_model->predict(data, {.context = &data}); }), HasSubstr("options.context is for"));
  EXPECT_THAT(capture_error([&] { gp_model->score(data, {.context_fraction = 0.5}); }),
              HasSubstr("context_fraction is for"));
  EXPECT_THAT(capture_error([&] { gp_model->score_generated_tasks("gp:rbf", 1, {}); }), HasSubstr("do not support"));
  EXPECT_THAT(capture_error([&] { gp_model->score({}); }), HasSubstr("no rows to score"));

  const auto np_model = model::make_model(get_world_context(), fit_small_np(data));
  EXPECT_THAT(capture_error([&] { np_model->classify(data); }), HasSubstr("np models do not support classify"));
  EXPECT_THAT(capture_error([&] { np_model->predict(data); }), HasSubstr("set options.context"));
  EXPECT_THAT(capture_error([&] { np_model->score(data, {{.context = &data}, 0.5}); }), HasSubstr("not both"));
  io::Dataset invalid = data;
  if (get_comm().is_root()) invalid.group = Matrix(data.rows() + 1, 1);
  EXPECT_THAT(capture_error([&] { np_model->sample(data, {.context = &invalid}); }),
              HasSubstr("options.context.group has"));
  if (get_comm().is_root()) invalid.noise = Matrix(data.rows(), 1);
  EXPECT_THAT(capture_error([&] { np_model->score(invalid); }), HasSubstr("do not support data.noise"));
}

TEST(Model, RejectsMalformedDescriptions) {
  for (const auto& [description, message] : {std::pair("{", "malformed"),
                                             {"[1]", "malformed"},
                                             {R"({"model":3})", "malformed"},
                                             {R"({"model":"gp"})", "malformed"},
                                             {R"({"model":"nngp"})", "malformed"},
                                             {R"({"model":"bnn"})", "malformed"},
                                             {R"({"model":"np"})", "malformed"},
                                             {R"({"model":"checkpoint"})", "not a model"},
                                             {R"({"model":"forest"})", "'forest'; upgrade"}}) {
    const io::ModelFile file{description, {}};
    EXPECT_THAT(capture_error([&] { model::load_model(get_world_context(), file); }), HasSubstr(message))
        << description;
  }
}

}  // namespace
}  // namespace posterium::tests
