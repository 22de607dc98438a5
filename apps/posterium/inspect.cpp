#include "job.hpp"
#include "posterium/model/model.hpp"

namespace posterium::cli {

void run_inspect(Job& job) {
  std::string model_path;
  job.add_argument("model", model_path, "A fitted model");
  job.add_option("--json", &job.prints_json, "Print the summary as JSON");
  if (!job.start()) return;

  job.context.device = parallel::Device::cpu;
  const io::ModelFile file = io::ModelFile::read(job.comm, model_path);
  io::Json summary = model::load_model(job.context, file)->get_summary();
  summary["format_version"] = file.version;
  job.print_summary(summary);
}

}  // namespace posterium::cli
