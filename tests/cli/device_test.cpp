#include "cli/program.hpp"

namespace posterium::tests {
namespace {

/// Runs the executable with the device module that emulates a GPU on the host.
class DeviceOption : public CliTest {
 protected:
  void SetUp() override {
    CliTest::SetUp();
    setenv("POSTERIUM_CUDA_MODULE", HOST_DEVICE_MODULE, 1);
    expect_success("generate --rows 200 --dims 2 -o data.csv");
  }
  void TearDown() override {
    unsetenv("POSTERIUM_CUDA_MODULE");
    unsetenv("POSTERIUM_TEST_DEVICE_BYTES");
    CliTest::TearDown();
  }

  static void expect_equal_outputs(const std::string& arguments) {
    const std::vector<double> expected = parse_csv_values(capture_output(arguments + " --device cpu"));

    EXPECT_THAT(parse_csv_values(capture_output(arguments + " --device cuda", 2)),
                testing::Pointwise(testing::DoubleNear(1e-8), expected));
  }
};

TEST_F(DeviceOption, MatchesTheCpuResultsAndIsReportedInTheSummary) {
  EXPECT_EQ(capture_summary("fit gp data.csv --device cuda -o model.h5")["device"], "cuda");
  EXPECT_EQ(capture_summary("fit gp data.csv --device cuda", 2)["gpus"], 1);
  EXPECT_EQ(capture_summary("fit gp data.csv")["device"], "cpu");
  EXPECT_GT(capture_summary("fit gp data.csv --device cuda --dry-run")["gpu_memory_per_rank_mb"], 0.3);
  expect_equal_outputs("predict model.h5 data.csv");
  expect_equal_outputs("kernel gp data.csv --rows 30");
  expect_equal_outputs("kernel nngp data.csv --rows 30");
}

TEST_F(DeviceOption, WritesBinaryKernelMatrices) {
  expect_success("generate --rows 600 --dims 2 -o points.csv");
  EXPECT_EQ(capture_summary("kernel nngp points.csv --device cuda -o cuda.npy", 2)["device"], "cuda");
  expect_success("kernel nngp points.csv --device cpu -o cpu.npy");
  const auto read_gram = [](const std::string& path) {
    return parse_csv_values(capture_output("kernel gp " + path + " cpu.npy --kernel linear --rows 600"));
  };
  const std::vector<double> expected = read_gram("cpu.npy");

  EXPECT_THAT(read_gram("cuda.npy"), testing::Pointwise(testing::DoubleNear(1e-6), expected));
}

TEST_F(DeviceOption, ErrorsNameTheCause) {
  expect_error("fit bnn data.csv --device cuda", "runs only on the CPU", 2);
  setenv("POSTERIUM_TEST_DEVICE_BYTES", "1e5", 1);
  expect_error("fit gp data.csv --solver cholesky --device cuda", "of GPU memory a rank", 2);
  setenv("POSTERIUM_CUDA_MODULE", "missing.so", 1);
  expect_error("fit gp data.csv --device cuda", "--device cuda needs a usable GPU", 2);
}

TEST_F(DeviceOption, ScalingStudiesCountGpusApartFromCores) {
  nlohmann::json summary = capture_summary("fit gp data.csv --device cuda");
  std::filesystem::create_directory("runs");
  for (const auto& [rank_count, gpu_count, seconds] : {std::tuple(1, 1, 8.0), {4, 2, 5.0}, {8, 0, 1.0}}) {
    summary.update(
        {{"ranks", rank_count}, {"gpus", gpu_count}, {"seconds", seconds}, {"device", gpu_count > 0 ? "cuda" : "cpu"}});
    write_file("runs/" + std::to_string(rank_count) + ".json", summary.dump());
  }
  // A speedup of 8/5 on twice the GPUs.
  EXPECT_THAT(capture_output("scaling runs"), testing::ContainsRegex(R"(strong,4,1,200,5,[^,]*,1\.6,0\.8,)"));
}

}  // namespace
}  // namespace posterium::tests
