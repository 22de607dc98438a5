#include "library/support.hpp"
#include "posterium/bnn/fit.hpp"
#include "posterium/gp/kernel_matrix.hpp"
#include "posterium/nngp/fit.hpp"
#include "posterium/np/fit.hpp"
#include "posterium/stats/scores.hpp"

namespace posterium::tests {
namespace {

bool is_last_rank() { return get_comm().rank() == get_comm().size() - 1; }

/// Checks that every rank throws the same `Error`, and that its message contains `expected_fragment`.
void expect_error(const std::string& expected_fragment, const std::function<void()>& operation) {
  const std::string message = capture_error(operation);
  std::string root_message = message;
  get_comm().broadcast(root_message);
  EXPECT_EQ(message, root_message);
  EXPECT_THAT(message, testing::HasSubstr(expected_fragment));
}

/// 40 rows of two inputs, in four tasks.
io::Dataset make_global_dataset() {
  const Matrix x = sample_uniform(40, 2, 1);
  io::Dataset data(x, sample_sinusoid(x, 0.1));
  data.group = make_matrix(40, 1, [](Index i, Index) { return static_cast<double>(i % 4); });
  return data;
}

io::Dataset make_local_dataset() { return make_global_dataset().make_subset(list_indices(get_comm().share(40))); }

io::Dataset binarize_target(io::Dataset data) {
  for (double& value : data.y.flat()) value = value > 0 ? 1 : 0;
  data.schema.targets[0].kind = io::ColumnKind::category;
  data.schema.targets[0].levels = {"low", "high"};
  return data;
}

/// A matrix filled with `value` on the last rank, and an empty matrix on the other ranks.
Matrix make_on_last_rank(Index row_count, Index column_count, double value = 0.5) {
  return is_last_rank() ? make_matrix(row_count, column_count, [&](Index, Index) { return value; }) : Matrix();
}

np::Options make_np_options(std::uint64_t seed = 0) {
  np::Options options{.architecture = np::Architecture::make_preset(np::Variant::np), .steps = 2, .seed = seed};
  options.architecture.width = 8;
  return options;
}

/// Fits one model family to `data`, and returns the predictive means at `features`.
using Pipeline = std::function<Matrix(io::Dataset data, View features, std::uint64_t seed)>;

Pipeline get_pipeline(const std::string& family) {
  const std::map<std::string, Pipeline> pipelines{
      {"gp",
       [](io::Dataset data, View features, std::uint64_t seed) {
         gp::Options options = make_fixed_options("rbf", 0.1);
         options.seed = seed;
         return gp::fit(get_world_context(), std::move(data), options).predict(features).location;
       }},
      {"nngp",
       [](io::Dataset data, View features, std::uint64_t seed) {
         return nngp::fit(get_world_context(), std::move(data), {.network = {}, .seed = seed})
             .predict(features)
             .location;
       }},
      {"bnn",
       [](io::Dataset data, View features, std::uint64_t seed) {
         return bnn::fit(get_world_context(), std::move(data), {.epochs = 2, .seed = seed}).predict(features).location;
       }},
      {"np", [](io::Dataset data, View features, std::uint64_t seed) {
         const np::Model model = np::fit(get_world_context(), std::move(data), make_np_options(seed));
         return model.predict({}, {Matrix(features), Matrix()}).predictions.location;
       }}};
  return pipelines.at(family);
}

class Validation : public testing::TestWithParam<const char*> {
 protected:
  static Matrix fit_and_predict(io::Dataset data, View features = {}, std::uint64_t seed = 0) {
    return get_pipeline(GetParam())(std::move(data), features, seed);
  }
  static void expect_fit_error(const std::string& expected_fragment,
                               const std::function<void(io::Dataset&)>& corrupt_dataset) {
    io::Dataset data = make_local_dataset();
    if (is_last_rank()) corrupt_dataset(data);
    expect_error(expected_fragment, [&] { fit_and_predict(data); });
  }
};

INSTANTIATE_TEST_SUITE_P(Families, Validation, testing::Values("gp", "nngp", "bnn", "np"));

TEST_P(Validation, AcceptsRanksWithDefaultConstructedArguments) {
  const Matrix features = make_on_last_rank(3, 2);
  const Matrix expected = gather_rows(fit_and_predict(make_local_dataset(), features));
  io::Dataset data = make_global_dataset();
  data.schema.features[0].name = "named";
  EXPECT_EQ(expected.rows(), 3);
  EXPECT_TRUE(is_close(gather_rows(fit_and_predict(is_last_rank() ? data : io::Dataset(), features)), expected, 1e-4));
  expect_error("no rows to fit", [] { fit_and_predict({}); });
}

TEST_P(Validation, RejectsOneRanksMalformedTrainingData) {
  expect_fit_error("data.y has 1 rows", [](io::Dataset& data) { data.y = Matrix(1, 1); });
  expect_fit_error("data.x(1, 1) is inf", [](io::Dataset& data) { data.x(1, 1) = INFINITY; });
  expect_fit_error("data.y(0, 0) is nan", [](io::Dataset& data) { data.y(0, 0) = NAN; });
  expect_fit_error("data.group has 1 rows", [](io::Dataset& data) { data.group = Matrix(1, 1); });
  expect_fit_error("data.noise", [](io::Dataset& data) { data.noise = Matrix(data.rows(), 2); });
  expect_fit_error("data.schema", [](io::Dataset& data) { data.schema.features.pop_back(); });
  expect_fit_error("data.schema", [](io::Dataset& data) { data.schema.image_shape = {3, 3, 1}; });
}

TEST_P(Validation, RejectsArgumentsThatDifferBetweenRanks) {
  if (get_comm().size() == 1) GTEST_SKIP() << "needs two ranks";
  expect_fit_error("data.x has 3 columns", [](io::Dataset& data) { data = {Matrix(data.rows(), 3), data.y}; });
  expect_error("options.seed must be the same", [] { fit_and_predict(make_local_dataset(), {}, get_comm().rank()); });
}

TEST_P(Validation, RejectsOneRanksMalformedFeatures) {
  expect_error("has 3 columns; expected 2", [] { fit_and_predict(make_local_dataset(), make_on_last_rank(2, 3)); });
  expect_error("(0, 0) is nan", [] { fit_and_predict(make_local_dataset(), make_on_last_rank(2, 2, NAN)); });
}

TEST(Arguments, KnownNoiseMustBeOneVariancePerRow) {
  gp::Model model = gp::fit(get_world_context(), make_local_dataset(), make_fixed_options("rbf", 0.1));
  const Matrix features = make_on_last_rank(2, 2);
  for (const Matrix& noise : {make_on_last_rank(500, 1), make_on_last_rank(1, 1), make_on_last_rank(2, 2),
                              make_on_last_rank(2, 1, -1), make_on_last_rank(2, 1, INFINITY)}) {
    expect_error("known_noise", [&] { model.predict(features, noise); });
    expect_error("known_noise", [&] { model.predict_mean(features, noise); });
    expect_error("known_noise", [&] { model.sample(features, {}, noise); });
  }
  EXPECT_DOUBLE_EQ(gather_rows(model.predict(features, make_on_last_rank(2, 1)).noise_variance)(1, 0), 0.6);
  io::Dataset data = make_local_dataset();
  data.noise = make_matrix(data.rows(), 1, [](Index, Index) { return is_last_rank() ? -1 : 1; });
  expect_error("must not be negative", [&] { gp::fit(get_world_context(), data); });
}

TEST(Arguments, InvalidSampleScoreAndKernelMatrixArgumentsAreRejected) {
  const io::Dataset data = make_local_dataset();
  gp::Model model = gp::fit(get_world_context(), data, make_fixed_options("rbf", 0.1));
  const bnn::Model bnn_model = bnn::fit(get_world_context(), data, {.epochs = 1});
  const np::Model np_model = np::fit(get_world_context(), data, make_np_options());
  const Index sample_count = is_last_rank() ? -1 : 1;
  expect_error("count", [&] { model.sample(data.x, {sample_count}); });
  expect_error("count", [&] { bnn_model.sample(data.x, {sample_count}); });
  expect_error("count", [&] { np_model.sample(data, data, {sample_count}, false); });
  expect_error("--samples", [&] { bnn_model.predict(data.x, {0}); });
  expect_error("--samples", [&] { np_model.predict(data, data, {0}); });
  expect_error("context.y", [&] { np_model.predict({make_on_last_rank(3, 2), make_on_last_rank(2, 1)}, data); });
  expect_error("needs data.group", [&] { np::fit(get_world_context(), io::Dataset(data.x, data.y)); });

  const stats::Predictions predictions = model.predict(make_on_last_rank(2, 2));
  expect_error("truth is 3 x 1",
               [&] { stats::compute_scores(get_comm(), predictions, make_on_last_rank(3, 1), {0, 1}); });
  expect_error("targets is [0, 2)",
               [&] { stats::compute_scores(get_comm(), predictions, make_on_last_rank(2, 1), {0, 2}); });
  expect_error("b has 3 columns", [&] {
    gp::write_kernel_matrix(get_world_context(), model.get_metadata().covariance.kernel, data.x,
                            make_on_last_rank(2, 3), get_temp_path("kernel.csv"));
  });
}

TEST(Arguments, InvalidClassifierArgumentsAreRejected) {
  io::Dataset data = binarize_target(make_local_dataset());
  const bnn::Model bnn_model = bnn::fit(get_world_context(), data, {.epochs = 1});
  expect_error("call classify", [&] { bnn_model.predict(data.x); });
  expect_error("call predict", [&] { nngp::fit(get_world_context(), make_local_dataset()).classify(data.x); });
  expect_error("abstain-above", [&] { bnn_model.classify(data.x, {.max_uncertainty = NAN}); });
  const stats::Classification classification = nngp::fit(get_world_context(), data).classify(make_on_last_rank(2, 2));
  expect_error("class index", [&] { stats::compute_scores(get_comm(), classification, make_on_last_rank(2, 1, 2)); });
  if (is_last_rank()) data.y(0, 0) = 2;
  expect_error("class index", [&] { nngp::fit(get_world_context(), data); });
  expect_error("class index", [&] { bnn::fit(get_world_context(), data); });
}

TEST(Arguments, MalformedModelFilesAreRejected) {
  gp::fit(get_world_context(), make_local_dataset(), make_fixed_options("rbf", 0.1)).save(get_temp_path("valid.h5"));
  io::ModelFile file = io::ModelFile::read(get_comm(), get_temp_path("valid.h5"));
  expect_error("family 'gp', not bnn", [&] { bnn::Model::load(get_world_context(), file); });
  file.arrays.clear();
  expect_error("lacks an array", [&] { gp::Model::load(get_world_context(), file); });
  expect_error("malformed", [] { gp::Model::load(get_world_context(), io::ModelFile{"{", {}}); });
  expect_error("malformed", [] { nngp::Model::load(get_world_context(), {R"({"model":"nngp"})", {}}); });
  expect_error("malformed", [] { bnn::Model::load(get_world_context(), {R"({"model":"bnn"})", {}}); });
  expect_error("malformed", [] { np::Model::load(get_world_context(), {R"({"model":"np"})", {}}); });
}

}  // namespace
}  // namespace posterium::tests
