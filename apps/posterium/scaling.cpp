#include "posterium/report/scaling.hpp"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

#include "job.hpp"
#include "posterium/io/table_writer.hpp"

namespace posterium::cli {
namespace {

std::vector<std::string> list_json_files(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory, error)) {
    if (entry.path().extension() == ".json") paths.push_back(entry.path());
  }
  if (error) throw_input_error("cannot read the directory {}: {}", directory, error.message());
  std::ranges::sort(paths);
  return paths;
}

std::vector<report::ScalingStudy> read_studies(Log& log, const std::vector<std::string>& paths) {
  std::vector<io::Json> summaries;
  for (const std::string& path : paths) {
    try {
      const io::Json summary = io::Json::parse(std::ifstream(path));
      report::group_runs({summary});  // Throws if a required key is missing.
      summaries.push_back(summary);
    } catch (const io::Json::exception&) {
      log.note("skipping {}, which is not the summary of a finished run", path);
    }
  }
  return report::group_runs(summaries);
}

}  // namespace

void run_scaling(Job& job) {
  std::string directory;
  std::string output_path;
  // Configuration files refer to the argument by this name.
  job.add_argument("folder", directory, "A directory of .json files, each the --json summary of a run");
  job.add_option("-o,--output FILE", &output_path, "An .html page or a .csv table (default: CSV on standard output)");
  if (!job.start()) return;

  std::vector<std::string> paths;
  std::vector<report::ScalingStudy> studies;
  job.comm.run_on_root([&] {
    paths = list_json_files(directory);
    studies = read_studies(job.context.log, paths);
    if (studies.empty())
      throw_input_error("{} holds no summaries; save each run's --json output there, as NAME.json", directory);
  });
  io::require_writable_table(job.comm, output_path, job.list_input_paths(paths));
  if (!output_path.ends_with(".html") && !output_path.ends_with(".htm")) {
    io::write_text_rows(job.comm, output_path, report::tabulate_studies(studies));
    return;
  }
  report::Page page("Scaling of " + directory);
  for (const report::ScalingStudy& study : studies) report::add_scaling_study(page, study);
  page.write(job.comm, output_path);
}

}  // namespace posterium::cli
