#include <nlohmann/json.hpp>

#include <cmath>
#include <fstream>

#include "library/comparison.hpp"
#include "posterium/io/table.hpp"
#include "posterium/kernels/tile.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/nngp/fit.hpp"
#include "posterium/nngp/kernel_matrix.hpp"

namespace posterium::tests {
namespace {

using kernels::Activation;
using kernels::Network;
using testing::HasSubstr;

kernels::Kernel make_kernel(const Network& network, View x, bool is_row_normalized = false) {
  return kernels::Kernel::from_network(std::make_shared<kernels::NetworkKernel>(
      network, kernels::RowScale{nngp::compute_max_mean_square(network, x), is_row_normalized}));
}

Matrix compute_gram(const Network& network, View x, bool is_row_normalized = false) {
  return kernels::compute_kernel_matrix(make_kernel(network, x, is_row_normalized), x, x);
}

/// Three Gaussian clusters in 40 dimensions. The class is the cluster index.
io::Dataset make_blobs(Index row_count, std::uint64_t seed) {
  const Matrix centers = sample_normal(3, 40, 7);
  const Matrix noise = sample_normal(row_count, 40, seed);
  io::Dataset data(
      get_local_rows(
          make_matrix(row_count, 40, [&](Index i, Index j) { return centers(i % 3, j) + 2.2 * noise(i, j); })),
      get_local_rows(make_matrix(row_count, 1, [](Index i, Index) { return static_cast<double>(i % 3); })));
  data.schema.targets[0].kind = io::ColumnKind::category;
  data.schema.targets[0].levels = {"a", "b", "c"};
  return data;
}

TEST(NetworkKernel, MatchesNeuralTangents) {
  const auto reference = nlohmann::json::parse(std::ifstream(REFERENCE_DIRECTORY "/neural_tangents.json"));
  const Matrix x = make_transposed(View(reference["x"].get<Vector>().data(), 30, 4));
  ASSERT_FALSE(reference["cases"].empty());
  for (const auto& entry : reference["cases"]) {
    Network network{reference["depth"], reference["weight_variance"], reference["bias_variance"],
                    kernels::activation_names.parse(entry["activation"].get<std::string>())};
    network.is_ntk = entry["ntk"];
    if (entry["conv"]) reference["image"].get_to(network.image_shape);
    const Matrix expected(View(entry["k"].get<Vector>().data(), 4, 4));
    EXPECT_TRUE(is_close(compute_gram(network, x), expected, 1e-6))
        << entry["activation"] << entry["conv"] << entry["ntk"];
    EXPECT_TRUE(is_close(kernels::compute_kernel_matrix(make_kernel(network, x), x.row_block({1, 4}), x),
                         expected.row_block({1, 4}), 1e-6));
    EXPECT_TRUE(is_close(as_column(make_kernel(network, x).compute_diagonal(x)),
                         make_matrix(4, 1, [&](Index i, Index) { return expected(i, i); }), 1e-6));
  }
}

TEST(NetworkKernel, MatchesTheCovarianceOfWideRandomNetworks) {
  constexpr Index width = 400;
  constexpr Index network_count = 12;
  const Matrix x = sample_normal(4, 6, 1);
  for (const Activation activation : {Activation::relu, Activation::tanh}) {
    const Network network{2, 1.5, 0.3, activation};
    Matrix sample_covariance(4, 4);
    for (Index sample = 0; sample < network_count; ++sample) {
      Matrix z = x;
      for (Index layer = 0; layer <= network.depth; ++layer) {
        for (double& value : z.flat()) value = layer > 0 ? network.apply_activation(value) : value;
        const Matrix parameters = sample_normal(z.cols() + 1, width, 10 * sample + layer + 100);
        Matrix next = make_matrix(
            4, width, [&](Index, Index j) { return std::sqrt(network.bias_variance) * parameters(z.cols(), j); });
        linalg::gemm(std::sqrt(network.weight_variance / static_cast<double>(z.cols())), z,
                     parameters.row_block({0, z.cols()}), 1, next);
        z = next;
      }
      linalg::gemm(1.0 / (width * network_count), z, linalg::transpose(z), 1, sample_covariance);
    }
    EXPECT_TRUE(is_close(sample_covariance, compute_gram(network, x), 0.08));
  }
}

TEST(NetworkKernel, HermiteSeriesMatchesTheClosedForm) {
  const Matrix x = make_matrix(
      21, 5, [noise = sample_normal(21, 5, 1)](Index i, Index j) { return noise(i, j) * static_cast<double>(i) / 12; });
  for (const Activation activation : {Activation::erf, Activation::gelu}) {
    for (const bool is_ntk : {false, true}) {
      Network network{4, 1.3, 0.05, activation, 0, is_ntk};
      const Matrix closed_form = compute_gram(network, x);
      network.forces_series = true;
      EXPECT_TRUE(is_close(compute_gram(network, x), closed_form, 1e-7));
    }
  }
}

TEST(NetworkKernel, AngleTableIsAccurateForZeroDuplicateAndOppositeRows) {
  Matrix x = sample_normal(37, 9, 1);
  for (Index j = 0; j < 9; ++j) std::tie(x(1, j), x(2, j), x(3, j)) = std::tuple(x(0, j), -x(0, j), 5.0);
  stats::Normalization{true}.apply(x);
  for (const Network& network :
       {Network{100, 2, 0}, Network{5, 2, 0, Activation::relu, 0, true}, Network{30, 2.5, 0.3, Activation::tanh}}) {
    const Matrix k = compute_gram(network, x, true);
    EXPECT_TRUE(is_close(k, compute_gram(network, x), 1e-9));
    EXPECT_NEAR(k(0, 1), k(0, 0), 1e-9);
    if (network.bias_variance == 0) {
      EXPECT_EQ(k(3, 5), 0);
    }
  }
  EXPECT_NEAR(compute_gram({100, 2, 0}, x, true)(0, 0), 2, 1e-12);
}

TEST(Nngp, WritesKernelMatricesWithPartialBlocks) {
  const Matrix x = sample_normal(1031, 6, 1);
  const View subset = x.row_block({3, 522});
  Network convolutional;
  convolutional.image_shape = {2, 3, 1};
  for (const auto& [network, a, b, name, precision] :
       {std::tuple(Network(), x.view(), x.view(), "k.npy", Precision::float64),
        {Network(), subset, x, "k.h5", Precision::float32},
        {Network(), x, x, "k4.npy", Precision::float32},
        {convolutional, x.row_block({0, 101}), x.row_block({0, 101}), "c.npy", Precision::float64}}) {
    nngp::write_kernel_matrix(get_world_context(), {network, {}}, a, b, precision, get_temp_path(name));
    const auto table = io::open_table(get_comm(), get_temp_path(name));
    const Matrix k = gather_rows(table->read_columns(get_comm(), io::Schema::make_default(b.rows(), 0).features));
    EXPECT_TRUE(is_close(k, kernels::compute_kernel_matrix(make_kernel(network, x), a, b),
                         precision == Precision::float64 ? 1e-12 : 1e-6))
        << name;
  }
}

TEST(Nngp, PredictiveMeanMatchesTheDenseFormula) {
  const Matrix x = sample_normal(90, 3, 1);
  const Matrix y = sample_sinusoid(x, 0.1);
  nngp::Options options;
  options.normalize = stats::NormalizationKind::none;
  options.noise = 0.02;
  Matrix a = compute_gram(options.network, x);
  const Matrix k = a;
  for (Index i = 0; i < 90; ++i) a(i, i) += 0.02;
  ASSERT_TRUE(linalg::factorize_cholesky(a));
  Matrix solution = concatenate_columns(y, as_column(Vector(90, 1)));
  linalg::solve_cholesky(a, solution);
  const double mean = std::reduce(solution.col(0).begin(), solution.col(0).end()) /
                      std::reduce(solution.col(1).begin(), solution.col(1).end());
  Matrix expected = linalg::multiply_matrices(k, linalg::multiply_matrices(solution, as_column(Vector{1, -mean})));
  for (double& value : expected.flat()) value += mean;
  EXPECT_TRUE(is_close(gather_rows(nngp::fit(get_world_context(), {get_local_rows(x), get_local_rows(y)}, options)
                                       .predict_mean(get_local_rows(x))),
                       expected, 1e-9));
}

TEST(Nngp, LeaveOneOutMatchesARefitWithoutTheRow) {
  const Matrix x = sample_normal(60, 4, 1);
  const gp::Problem problem{
      get_local_rows(x), get_local_rows(sample_sinusoid(x, 0.1)), get_local_rows(Matrix(60, 0)), gp::Trend(), 60, {}};
  const gp::Covariance covariance{make_kernel({}, x), {0.01}};
  gp::SolverOptions options;
  options.leave_one_out_count = 1;
  options.neighbors = 60;
  options.landmarks = 5;
  options.tolerance = 1e-8;
  options.needs_likelihood = false;
  for (const char* solver_name : {"cholesky", "cg", "vecchia"}) {
    const gp::LeaveOneOut leave_one_out =
        SolverFixture(problem, solver_name, options).compute_posterior(covariance).leave_one_out;
    const gp::Problem global_problem = problem.all_gather(get_comm());
    const Index row =
        std::ranges::find(global_problem.y.flat(), leave_one_out.y(0, 0)) - global_problem.y.flat().begin();
    const auto remaining_rows =
        list_indices_where(60, [&](Index i) { return i != row && get_comm().share(60).contains(i); });
    const gp::Problem reduced_problem = global_problem.select_rows(remaining_rows, 59);
    const gp::PosteriorMoments moments = SolverFixture(reduced_problem, "cholesky", {})
                                             .compute_posterior(covariance)
                                             .posterior->predict(x.row_block({row, row + 1}), true);
    EXPECT_NEAR(leave_one_out.residuals(0, 0), global_problem.y(row, 0) - moments.mean(0, 0), 1e-6);
    EXPECT_NEAR(leave_one_out.variances[0], moments.variance[0] + 0.01, 1e-6);
  }
}

TEST(Nngp, ClassProbabilitiesAreCalibratedForEachSolverAndAfterReloading) {
  const io::Dataset test_data = make_blobs(600, 2);
  nngp::Options options;
  Matrix exact_probabilities;
  for (const char* solver : {"cholesky", "cg"}) {
    options.solver = solver;
    nngp::Model model = nngp::fit(get_world_context(), make_blobs(450, 1), options);
    const stats::Classification classification = model.classify(test_data.x, {0.1});
    const stats::ClassificationScores scores = stats::compute_scores(get_comm(), classification, test_data.y);
    EXPECT_GT(scores.accuracy, 0.88);
    EXPECT_LT(scores.ece, 0.04);
    EXPECT_NEAR(scores.abstention_rate, 0.1, 0.08);
    if (solver == std::string("cholesky")) exact_probabilities = gather_rows(classification.probabilities);
    EXPECT_LT(compute_rms_difference(gather_rows(classification.probabilities), exact_probabilities), 0.05);

    model.save(get_temp_path("nngp.h5"));
    nngp::Model loaded =
        nngp::Model::load(get_world_context(), io::ModelFile::read(get_comm(), get_temp_path("nngp.h5")));
    EXPECT_TRUE(is_close(gather_rows(loaded.classify(test_data.x, {0.1}).to_table()),
                         gather_rows(classification.to_table()), 1e-9));
  }
}

TEST(Nngp, GridSearchSkipsInfeasibleCandidates) {
  const Matrix x = sample_normal(200, 2, 1);
  nngp::Options options;
  options.search = nngp::SearchGrid{{0, 3, 900}, {0.5, 4}, {0.1}, {}};
  EXPECT_EQ(nngp::fit(get_world_context(),
                      {get_local_rows(x), get_local_rows(map_rows(x, [](const Vector& v) { return std::abs(v[0]); }))},
                      options)
                .get_summary()["depth"],
            3);
}

TEST(Nngp, RejectsOverflowingConstantAndSaturatedKernels) {
  const auto capture_fit_error = [](const Network& network) {
    return capture_error([&] { nngp::fit(get_world_context(), make_blobs(30, 1), {network}); });
  };
  EXPECT_THAT(capture_fit_error({300, 50, 0.1}), HasSubstr("overflows at depth 300"));
  EXPECT_THAT(capture_fit_error({100, 0.5, 1}), HasSubstr("constant at depth 100"));
  EXPECT_THAT(capture_fit_error({2, 1e4, 1, Activation::tanh}), HasSubstr("saturates tanh"));
}

}  // namespace
}  // namespace posterium::tests
