#include <cmath>

#include "job.hpp"
#include "posterium/io/table_writer.hpp"
#include "posterium/stats/synthetic.hpp"

namespace posterium::cli {

void run_generate(Job& job) {
  constexpr Index max_input_count = 100'000;
  Index row_count = 1000;
  std::string output_path;
  std::optional<double> lengthscale;
  stats::SyntheticGenerator generator;
  job.add_table_output_option(output_path);
  job.add_option("--rows N", &row_count, "The number of rows", 1);
  job.add_option("--dims D", &generator.input_count, "The number of inputs, each uniform in [0, 1]", 1);
  job.add_option("--lengthscale L", &lengthscale, "The function's lengthscale (default: 0.2 sqrt(D))");
  job.add_option("--noise V", &generator.noise_variance, "The noise variance; the function's variance is about 1");
  job.add_option("--seed N", &generator.seed, "The seed of the rows; another gives test rows of the same function");
  job.add_option("--function-seed N", &generator.function_seed, "The seed of the function");
  if (!job.start()) return;
  const Index input_count = generator.input_count;
  generator.lengthscale = lengthscale.value_or(0.2 * std::sqrt(static_cast<double>(input_count)));
  if (generator.lengthscale <= 0) throw_input_error("--lengthscale must be positive, not {}", generator.lengthscale);
  if (generator.noise_variance < 0)
    throw_input_error("--noise must not be negative, but is {}", generator.noise_variance);
  if (input_count > max_input_count)
    throw_input_error("--dims must be at most {}, not {}", max_input_count, input_count);
  io::require_writable_table(job.comm, output_path, job.list_input_paths({}));

  std::vector<std::string> names(input_count + 1, "y");
  for (Index j = 0; j < input_count; ++j) names[j] = fmt::format("x{}", j + 1);
  io::write_table(job.context, output_path, row_count, std::ssize(names), names,
                  [&](Range rows) { return generator.generate_rows(rows); });
}

}  // namespace posterium::cli
