#include <fmt/format.h>
#include <sched.h>

#include <fstream>

#include "cli/program.hpp"

namespace posterium::tests {
namespace {

using Resources = CliTest;

TEST_F(Resources, BindingPreservesTheThreadCount) {
  expect_success("generate --rows 50 -o data.csv");
  const auto count_threads = [](const std::string& variables, int rank_count) {
    const RunResult result = run_program("fit gp data.csv --json", rank_count, "env -u OMP_NUM_THREADS " + variables);
    return nlohmann::json::parse(result.standard_output)["threads"].get<int>();
  };
  for (const int rank_count : {1, 2}) {
    const int expected = count_threads("", rank_count);
    for (const char* variables : {"OMP_PROC_BIND=true", "OMP_PLACES=threads OMP_PROC_BIND=spread"})
      EXPECT_EQ(count_threads(variables, rank_count), expected) << variables;
  }
}

TEST_F(Resources, UnboundRanksBindToDifferentCpus) {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  if (CPU_COUNT(&mask) < 2) GTEST_SKIP();
  // Each rank's shell reads the rank's affinity while rank 0 is blocked on a full pipe.
  std::ofstream("rank.sh") << "'" PROGRAM
                              "' generate --rows 20000 -o pipe & pid=$!\n"
                              "until [ -e started ]; do sleep 0.05; done\n"
                              "grep Cpus_allowed_list /proc/$pid/status >cpus.$pid; echo >recorded.$pid; wait $pid\n";
  const int status = run_shell("mkfifo pipe; OMP_PROC_BIND=close timeout 60 '" LAUNCHER
                               "' -n 2 sh rank.sh >/dev/null & "
                               "timeout 60 sh -c 'exec <pipe; read header; touch started; "
                               "until [ $(ls | grep -c recorded) = 2 ]; do sleep 0.05; done; cat >/dev/null'; wait; "
                               "sort -u cpus.* | wc -l >count");
  ASSERT_EQ(status, 0);
  EXPECT_EQ(read_file("count"), "2\n");
}

TEST_F(Resources, ThreadCountMayExceedTheBlasLimit) {
  expect_success("generate --rows 600 --dims 2 -o data.csv");
  EXPECT_EQ(capture_summary("fit gp data.csv --solver cholesky --no-optimize --threads 130 -o model.h5")["threads"],
            130);
  expect_success("fit gp data.csv --solver cholesky --no-optimize -o serial.h5");
  const auto expected = parse_csv_values(capture_output("predict serial.h5 data.csv"));
  const auto actual = parse_csv_values(capture_output("predict model.h5 data.csv --threads 130"));
  EXPECT_THAT(actual, testing::Pointwise(testing::DoubleNear(1e-6), expected));
}

TEST_F(Resources, AddressSpaceLimitIsReported) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP();
#endif
  expect_success("generate --rows 200 --dims 2 -o data.csv");
  for (const auto& [rank_count, thread_count] : {std::pair(1, 1), {1, 3}, {2, 2}}) {
    int rejected_count = 0;
    int exit_code = -1;
    for (int megabytes = 200; exit_code != 0 && megabytes < 4000; megabytes += 100) {
      // Only the ranks have the limit, not the launcher.
      const auto prefix = fmt::format(R"(timeout 60 {} sh -c 'ulimit -v {}; exec "$0" "$@"')",
                                      rank_count > 1 ? "'" LAUNCHER "' -n 2" : "", megabytes * 1024);
      const RunResult result = run_program(fmt::format("fit gp data.csv --threads {}", thread_count), 1, prefix);
      exit_code = result.exit_code;
      if (exit_code == 0 || exit_code == 127) continue;  // 127 is the dynamic loader's failure.
      ASSERT_EQ(exit_code, 2) << prefix << '\n' << result.standard_error;
      EXPECT_THAT(result.standard_error, testing::HasSubstr("ulimit -v"));
      ++rejected_count;
    }
    EXPECT_EQ(exit_code, 0);
    EXPECT_GT(rejected_count, 0);
  }
}

}  // namespace
}  // namespace posterium::tests
