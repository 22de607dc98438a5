#include <fmt/format.h>

#include <cmath>

#include "cli/program.hpp"

namespace posterium::tests {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

using Workflow = CliTest;

TEST_F(Workflow, SavedModelIsSelfContainedAndIndependentOfRankCount) {
  expect_success("generate --rows 2500 --dims 2 -o train.h5", 2);
  expect_success("generate --rows 400 --dims 2 --seed 1 -o test.csv");
  const auto summary = capture_summary("fit gp train.h5 --test test.csv -o model.h5", 2);
  for (const char* key :
       {"model", "rows", "ranks", "threads", "seconds", "peak_memory_mb", "phases", "options", "solver",
        "log_marginal_likelihood", "kernel", "noise", "jitter", "evaluations", "converged"}) {
    EXPECT_TRUE(summary.contains(key)) << key;
  }
  EXPECT_NEAR(summary["test"]["rmse"], 0.1, 0.015);
  EXPECT_NEAR(summary["test"]["coverage95"], 0.95, 0.03);

  std::filesystem::remove("train.h5");
  EXPECT_NEAR(capture_summary("score model.h5 test.csv", 3)["nll"], summary["test"]["nll"], 1e-8);
  const std::string predictions = capture_output("predict model.h5 test.csv");
  EXPECT_THAT(predictions, StartsWith("mean,std,latent_std,lower,upper\n"));
  EXPECT_THAT(parse_csv_values(capture_output("predict model.h5 test.csv", 4)),
              Pointwise(DoubleNear(1e-8), parse_csv_values(predictions)));
  EXPECT_EQ(capture_summary("inspect model.h5").at("kernel"), summary["kernel"]);
}

TEST_F(Workflow, EveryLargeSolverFitsSavesAndReportsItsError) {
  expect_success("generate --rows 1500 --dims 2 -o train.csv");
  expect_success("generate --rows 400 --dims 2 --seed 1 -o test.csv");
  for (const std::string solver : {"cg", "vecchia", "ski --grid 30,25"}) {
    const auto summary = capture_summary("fit gp train.csv --test test.csv -o model.h5 --solver " + solver, 2);
    EXPECT_NEAR(summary["test"]["rmse"], 0.1, 0.015) << solver;
    EXPECT_LT(summary.at("error").get<double>(), 0.01) << solver;
    EXPECT_NEAR(capture_summary("score model.h5 test.csv", 3)["nll"], summary["test"]["nll"], 1e-8) << solver;
    EXPECT_EQ(parse_csv_values(capture_output("sample model.h5 test.csv --rows 7 --count 3")).size(), 21U) << solver;
  }
}

TEST_F(Workflow, PredictionsStayAlignedWithInputRows) {
  write_file("train.csv", "x,u,v\n0,1,2\n");
  write_file("new.csv", "note,X\na,0\nb,NA\nc,100\n");
  expect_success(
      "fit gp train.csv --target u,v --kernel 'rbf(lengthscale=1)' --noise 3 --mean zero --no-optimize -o model.h5");
  EXPECT_EQ(capture_output("predict model.h5 new.csv --missing drop --mean-only", 2),
            "u_mean,v_mean\n0.25,0.5\n,\n0,0\n");
  EXPECT_THAT(capture_output("sample model.h5 new.csv --missing drop --count 2"),
              StartsWith("u_draw_1,u_draw_2,v_draw_1,v_draw_2\n"));
  const std::vector<double> values =
      parse_csv_values(capture_output("predict model.h5 new.csv --missing drop --level 0.5"));
  ASSERT_FALSE(values.empty());
  EXPECT_NEAR(values.back(), 2 * 0.6744897501960817, 1e-12);
}

TEST_F(Workflow, ReadsTargetsFromALabelsFile) {
  write_file("x.txt", "0\n1\n2\n3\n");
  write_file("y.txt", "1\n3\n5\n7\n");
  const auto summary = capture_summary("fit gp x.txt --labels y.txt --mean linear --test x.txt --test-labels y.txt", 3);
  EXPECT_NEAR(summary["mean_coefficients"][0][1], 2, 1e-12);
  EXPECT_LT(summary.at("test").at("rmse").get<double>(), 1e-12);
}

TEST_F(Workflow, WritesKernelMatrices) {
  write_file("a.csv", "p,q\n0,0\n3,4\n");
  write_file("b.csv", "q,p\n4,3\n");
  EXPECT_THAT(parse_csv_values("\n" + capture_output("kernel gp a.csv b.csv --kernel 'matern12(lengthscale=5)'", 3)),
              Pointwise(DoubleNear(1e-15), {std::exp(-1), 1.0}));
  EXPECT_EQ(capture_output("kernel gp a.csv --kernel linear"), "0,0\n0,25\n");
}

TEST_F(Workflow, GeneratedDataIsIndependentOfRankCount) {
  EXPECT_EQ(capture_output("generate --rows 50 --dims 3"), capture_output("generate --rows 50 --dims 3", 3));
}

TEST_F(Workflow, FlagsOverrideTheConfigurationFile) {
  expect_success("generate --rows 60 --dims 2 -o data.csv");
  write_file("job.toml",
             "kernel = \"rbf(lengthscale=[1,2])\"\nno_optimize = true\nholdout = 0.5\nfeatures = [\"x2\", \"x1\"]\n");
  const auto summary = capture_summary("fit gp data.csv --config job.toml --holdout 0.25");
  EXPECT_EQ(summary["kernel"], "rbf(lengthscale=[1,2], variance=1)");
  EXPECT_EQ(summary["features"][0], "x2");
  EXPECT_EQ(summary["test"]["rows"], 15);
  write_file("job.toml", "kernal = \"rbf\"\n");
  expect_error("fit gp data.csv --config job.toml", "unknown key 'kernal'");
}

TEST_F(Workflow, DryRunEstimatesMemoryAndWritesNoModel) {
  expect_success("generate --rows 4000 -o data.npy");
  const auto plan = capture_summary("fit gp data.npy --solver cholesky --dry-run -o model.h5");
  EXPECT_GT(plan.at("memory_per_rank_mb").get<double>(), 128);
  EXPECT_LT(
      capture_summary("fit gp data.npy --solver cholesky --dry-run --ranks 16").at("memory_per_rank_mb").get<double>(),
      100);
  EXPECT_FALSE(std::filesystem::exists("model.h5"));
}

TEST_F(Workflow, HelpContainsAnExample) {
  for (const std::string subcommand :
       {"", "fit gp", "predict", "score", "sample", "kernel gp", "inspect", "generate"}) {
    EXPECT_THAT(capture_output(subcommand + " --help"), HasSubstr("Example:\n  posterium " + subcommand));
  }
}

TEST_F(Workflow, ModelsOfEveryReleasedFormatGiveTheirReferencePredictions) {
  const std::string quoted_directory = "'" REFERENCE_DIRECTORY "/models/";
  int model_count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(REFERENCE_DIRECTORY "/models")) {
    if (entry.path().extension() != ".h5") continue;
    const std::string expected = read_file(std::filesystem::path(entry.path()).replace_extension(".csv"));
    const std::string name = entry.path().stem();
    const std::string context_option = name.ends_with("-np") ? " --context " + quoted_directory + "inputs.csv'" : "";
    const bool is_single_precision = name.ends_with("-np") || name.contains("bnn");
    const std::string actual = capture_output(
        fmt::format("predict '{}' {}inputs.csv'{}", entry.path().string(), quoted_directory, context_option), 2);
    EXPECT_THAT(parse_csv_values(actual),
                Pointwise(DoubleNear(is_single_precision ? 1e-4 : 1e-7), parse_csv_values(expected)))
        << name;
    ++model_count;
  }
  EXPECT_GE(model_count, 8);
}

TEST_F(Workflow, ConcurrentProcessesStartWithoutALauncher) {
  const RunResult result = run_program("--version", 1, "seq 160 >numbers; xargs -a numbers -P 8 -I {}");
  EXPECT_EQ(result.exit_code, 0) << result.standard_error;
  EXPECT_EQ(std::ranges::count(result.standard_output, '\n'), 160);
}

}  // namespace
}  // namespace posterium::tests
