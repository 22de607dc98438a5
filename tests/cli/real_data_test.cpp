#include <cmath>

#include "cli/program.hpp"

namespace posterium::tests {
namespace {

using RealData = CliTest;

TEST_F(RealData, LikelihoodMatchesOrExceedsScikitLearn) {
  // The reference values are from benchmarks/peers/exact.py.
  for (const auto& [name, min_likelihood] :
       {std::pair("concrete/train.csv", -2899.84), {"energy/train.csv", -593.12}}) {
    if (find_real_data(name).empty()) GTEST_SKIP() << name << " is not under $POSTERIUM_DATA";
    EXPECT_GE(capture_summary("fit gp '" + find_real_data(name) + "'")["log_marginal_likelihood"], min_likelihood);
  }
}

TEST_F(RealData, TrainingAvoidsTheZeroNoiseLocalOptimumOfDuplicateRows) {
  const std::string path = find_real_data("pol/train.csv.gz");
  if (path.empty()) GTEST_SKIP() << "pol/train.csv.gz is not under $POSTERIUM_DATA";
  // With --seed 2, every optimization run on the first subset converges to zero noise.
  EXPECT_GT(capture_summary("fit gp '" + path + "' --rows 4500 --seed 2", 2)["log_marginal_likelihood"], -13'200);
}

TEST_F(RealData, CompositeKernelExtrapolatesMaunaLoaCo2) {
  const std::string path = find_real_data("co2/all.csv");
  if (path.empty()) GTEST_SKIP() << "co2/all.csv is not under $POSTERIUM_DATA";
  expect_success("fit gp '" + path + "' --rows 770 --kernel 'rbf + rbf * periodic + rq + rbf' -o model.h5");
  const std::vector<double> table = parse_csv_values(read_file(path));
  const std::vector<double> means = parse_csv_values(capture_output("predict model.h5 '" + path + "' --mean-only"));
  ASSERT_GT(means.size(), 770U);
  ASSERT_EQ(table.size(), 2 * means.size());
  // The seasonal cycle has a range of 6 ppm, and changes by up to 2 ppm per month.
  for (std::size_t i = 770; i < means.size(); ++i) {
    EXPECT_NEAR(means[i], table[2 * i + 1], 2.5);
    EXPECT_NEAR(means[i] - means[i - 1], table[2 * i + 1] - table[2 * i - 1], 1.2);
  }
}

}  // namespace
}  // namespace posterium::tests
