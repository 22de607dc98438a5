#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "support/files.hpp"

namespace posterium::tests {

struct RunResult {
  int exit_code = 0;
  std::string standard_output;
  std::string standard_error;
};

/// Runs the executable through the shell, with a new temporary working directory for each test.
class CliTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// The shell runs `shell_prefix`, mpiexec (if rank_count > 1), the executable and `arguments` as one command line.
  static RunResult run_program(const std::string& arguments, int rank_count = 1, const std::string& shell_prefix = "");
  /// Checks that the run exits with 0, and returns its standard output.
  static std::string expect_success(const std::string& arguments, int rank_count = 1);
  /// Like expect_success, and also checks that the standard output is not empty.
  static std::string capture_output(const std::string& arguments, int rank_count = 1);
  /// Appends --json to `arguments`, and parses the standard output.
  static nlohmann::json capture_summary(const std::string& arguments, int rank_count = 1);
  /// Checks that the run exits with `exit_code` and prints exactly one error, which contains `expected_fragment`.
  static void expect_error(const std::string& arguments, const std::string& expected_fragment, int rank_count = 1,
                           int exit_code = 2);

 private:
  std::string directory_;
  std::string mpi_directory_;
};

/// Runs `command` through the shell, and returns its wait status.
int run_shell(const std::string& command);

/// The values below the header line of `table`, in row-major order, without empty cells. The test fails if there is no
/// value or a cell is not a finite number.
std::vector<double> parse_csv_values(const std::string& table);

/// The path of `name` under $POSTERIUM_DATA, or an empty string if it does not exist.
std::string find_real_data(const std::string& name);

}  // namespace posterium::tests
