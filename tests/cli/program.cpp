#include "cli/program.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

namespace posterium::tests {

int run_shell(const std::string& command) {
  return std::system(command.c_str());  // NOLINT(bugprone-command-processor): the tests need shell syntax.
}

void CliTest::SetUp() {
  directory_ = make_temp_directory();
  std::filesystem::current_path(directory_);
  // Concurrent launchers would otherwise race to create and remove one session directory.
  mpi_directory_ = make_temp_directory();
  setenv("OMPI_MCA_orte_tmpdir_base", mpi_directory_.c_str(), 1);
}

void CliTest::TearDown() {
  std::filesystem::current_path(std::filesystem::temp_directory_path());
  std::filesystem::remove_all(directory_);
  std::filesystem::remove_all(mpi_directory_);
}

RunResult CliTest::run_program(const std::string& arguments, int rank_count, const std::string& shell_prefix) {
  const std::string launcher = rank_count > 1 ? fmt::format("'{}' -n {}", LAUNCHER, rank_count) : "";
  const int status =
      run_shell(fmt::format("{} {} '{}' {} </dev/null >out.txt 2>err.txt", shell_prefix, launcher, PROGRAM, arguments));
  return {WEXITSTATUS(status), read_file("out.txt"), read_file("err.txt")};
}

std::string CliTest::expect_success(const std::string& arguments, int rank_count) {
  const RunResult result = run_program(arguments, rank_count);
  EXPECT_EQ(result.exit_code, 0) << arguments << '\n' << result.standard_error;
  return result.standard_output;
}

std::string CliTest::capture_output(const std::string& arguments, int rank_count) {
  std::string output = expect_success(arguments, rank_count);
  EXPECT_NE(output, "") << arguments;
  return output;
}

nlohmann::json CliTest::capture_summary(const std::string& arguments, int rank_count) {
  return nlohmann::json::parse(capture_output(arguments + " --json", rank_count));
}

void CliTest::expect_error(const std::string& arguments, const std::string& expected_fragment, int rank_count,
                           int exit_code) {
  const RunResult result = run_program(arguments, rank_count);
  EXPECT_EQ(result.exit_code, exit_code) << arguments;
  EXPECT_EQ(result.standard_output, "");
  EXPECT_THAT(result.standard_error, testing::HasSubstr(expected_fragment));
  EXPECT_THAT(result.standard_error, testing::HasSubstr("posterium: "));
  EXPECT_EQ(result.standard_error.find("posterium: "), result.standard_error.rfind("posterium: "))
      << result.standard_error;
}

std::vector<double> parse_csv_values(const std::string& table) {
  std::string body = table.substr(table.find('\n') + 1);
  std::ranges::replace(body, ',', ' ');
  std::istringstream stream(body);
  std::vector<double> values(std::istream_iterator<double>(stream), {});
  EXPECT_FALSE(values.empty()) << table;
  EXPECT_TRUE(stream.eof()) << "value " << values.size() << " is not a finite number:\n" << table;
  return values;
}

std::string find_real_data(const std::string& name) {
  const char* directory = std::getenv("POSTERIUM_DATA");
  const std::string path = fmt::format("{}/{}", directory != nullptr ? directory : "", name);
  return directory != nullptr && std::filesystem::exists(path) ? path : "";
}

}  // namespace posterium::tests
