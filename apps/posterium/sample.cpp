#include "context_file.hpp"
#include "posterium/io/table_writer.hpp"

namespace posterium::cli {

void run_sample(Job& job) {
  std::string model_path;
  std::string data_path;
  std::string output_path;
  model::SampleOptions options;
  PredictOptions predict_options;
  DataOptions data_options;
  job.add_argument("model", model_path, "A fitted model");
  job.add_argument("data", data_path, "The rows at which to sample");
  job.add_table_output_option(output_path);
  job.add_option("--count N", &options.count, "The number of samples", 1);
  job.add_option("--with-noise", &options.with_noise, "Sample observations instead of the latent function");
  job.add_option("--seed N", &options.seed, "The seed of the samples");
  job.add_device_option();
  predict_options.add_context_options(job);
  job.add_option("--autoregressive", &options.autoregressive, "Sample point by point, even with a latent path");
  data_options.add_options(job);
  if (!job.start()) return;
  io::require_writable_table(job.comm, output_path,
                             job.list_input_paths({model_path, data_path, predict_options.context_path}));

  const auto model = predict_options.load_model(job.context, model_path);
  const io::Schema& schema = model->get_schema();
  if (schema.is_classification()) throw_input_error("{} is a classifier; predict gives its probabilities", model_path);
  data_options.keep_empty_records();
  const MatchedTable input = data_options.open_matching_table(job.context, schema, data_path);
  model->restrict_domains(data_options.read_options);
  const ContextFile context_file(job.context, *model, predict_options, *input.table, data_options);
  options.context = context_file.get_rows();
  data_options.read_options.reads_targets = false;
  io::LoadedRows rows = io::read_rows(job.context, *input.table, input.schema, data_options.read_options);
  context_file.match_task_keys(rows.data);

  const Matrix samples = model->sample(rows.data, options);
  std::vector<std::string> names(options.count);
  for (Index k = 0; k < options.count; ++k) names[k] = fmt::format("draw_{}", k + 1);
  io::write_table(job.comm, output_path, rows.restore_row_order(samples), prefix_target_names(schema, names));
}

}  // namespace posterium::cli
