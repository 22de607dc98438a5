#include "device/fixture.hpp"
#include "posterium/gp/inference/inference.hpp"
#include "posterium/gp/plan.hpp"
#include "posterium/kernels/expression.hpp"
#include "posterium/nngp/fit.hpp"

namespace posterium::tests {
namespace {

using DeviceModel = DeviceTest;

constexpr Index row_count = 300;

io::Dataset make_dataset() {
  const Matrix x = sample_uniform(row_count, 3, 1);
  return {get_local_rows(x), get_local_rows(concatenate_columns(sample_sinusoid(x, 0.1), sample_sinusoid(x, 0.3, 5)))};
}

template <class Model>
Matrix predict_table(Model& model) {
  return gather_rows(model.predict(get_local_rows(sample_uniform(40, 3, 2))).to_table(0.9));
}

TEST_F(DeviceModel, LikelihoodsAndDerivativesMatchTheCpuBackend) {
  const io::Dataset data = make_dataset();
  const gp::Problem problem{
      data.x, data.y, get_local_rows(sample_uniform(row_count, 1, 4)), gp::Trend{gp::Mean::constant}, row_count, {}};
  gp::Covariance covariance{kernels::parse_kernel("matern52 + periodic(on=1)", kernels::make_default_inputs(3)), {0.1}};
  covariance.kernel.fill_unset_parameters(0.7);
  for (const char* solver_name : {"cholesky", "cg"}) {
    SCOPED_TRACE(solver_name);
    const auto evaluate_objective = [&](backend::Backend& backend) {
      const auto solver = gp::find_solver(solver_name).make_solver(device_context, problem, {.backend = &backend});
      return gp::make_inference(problem)->evaluate_objective(*solver, covariance).value();
    };
    const gp::Evaluation actual = evaluate_objective(*accelerator);
    const gp::Evaluation expected = evaluate_objective(backend::get_cpu_backend());
    EXPECT_NEAR(actual.log_likelihood, expected.log_likelihood, 1e-7);
    EXPECT_TRUE(is_close(as_column(actual.gradient), as_column(expected.gradient), 1e-8));
    EXPECT_TRUE(is_close(actual.information, expected.information, 1e-8));
  }
}

TEST_F(DeviceModel, GpFitsAndSamplesMatchTheCpuBackendAndLoadOnEitherDevice) {
  for (const char* solver_name : {"cholesky", "cg"}) {
    SCOPED_TRACE(solver_name);
    gp::Options options;
    options.solver = solver_name;
    options.max_steps = 2;
    gp::Model actual = gp::fit(device_context, make_dataset(), options);
    gp::Model expected = gp::fit(cpu_context, make_dataset(), options);
    EXPECT_TRUE(device_context.has_chosen_gpu);
    EXPECT_FALSE(cpu_context.has_chosen_gpu);
    EXPECT_TRUE(is_close(predict_table(actual), predict_table(expected), 1e-5));
    const Matrix points = get_local_rows(sample_uniform(70, 3, 3));
    EXPECT_TRUE(is_close(gather_rows(actual.sample(points, {2})), gather_rows(expected.sample(points, {2})), 1e-4));

    actual.save(get_temp_path("device.h5"));
    for (parallel::Context* context : {&cpu_context, &device_context}) {
      gp::Model loaded = gp::Model::load(*context, get_temp_path("device.h5"));
      EXPECT_TRUE(is_close(predict_table(loaded), predict_table(actual), 1e-9));
    }
  }
}

TEST_F(DeviceModel, NngpClassifiersMatchTheCpuBackend) {
  const Matrix x = sample_normal(row_count, 3, 1);
  io::Dataset data(get_local_rows(x),
                   get_local_rows(map_rows(x, [](const Vector& row) { return row[0] * row[1] > 0 ? 1 : 0; })));
  data.schema.targets[0].kind = io::ColumnKind::category;
  data.schema.targets[0].levels = {"a", "b"};
  for (const char* solver_name : {"cholesky", "cg"}) {
    SCOPED_TRACE(solver_name);
    nngp::Options options;
    options.solver = solver_name;
    options.tolerance = 1e-6;
    const auto classify_rows = [&](parallel::Context& context) {
      return gather_rows(
          nngp::fit(context, data, options).classify(get_local_rows(sample_normal(40, 3, 2)), {}, true).to_table());
    };
    const Matrix actual = classify_rows(device_context);
    EXPECT_TRUE(is_close(actual, classify_rows(cpu_context), 1e-4));
  }
}

TEST_F(DeviceModel, AutoUsesTheDeviceOnlyWhereItIsFasterAndFits) {
  setenv("POSTERIUM_CUDA_MODULE", "libposterium_cuda.so", 0);
  const auto chooses_device = [&](const char* solver, double cpu_seconds, double gpu_seconds, double device_bytes) {
    parallel::Context context(get_comm());
    gp::choose_device(context, get_comm().size(), [&](const gp::Resources& resources) {
      return gp::Plan{.solver = &gp::find_solver(solver),
                      .device_bytes_per_rank = device_bytes,
                      .flops = (resources.device ? gpu_seconds : cpu_seconds) * resources.get_cpu_flop_rate()};
    });
    return context.has_chosen_gpu;
  };
  EXPECT_TRUE(chooses_device("cholesky", 100, 10, 1e6));
  EXPECT_FALSE(chooses_device("cholesky", 1, 0.01, 1e6));
  EXPECT_FALSE(chooses_device("cholesky", 100, 200, 1e6));
  EXPECT_FALSE(chooses_device("cholesky", 100, 10, 1e15));
  EXPECT_FALSE(chooses_device("vecchia", 100, 10, 1e6));
}

TEST_F(DeviceModel, CpuOnlySolverIsRejected) {
  gp::Options options;
  options.solver = "vecchia";
  EXPECT_THAT(capture_error([&] { gp::fit(device_context, make_dataset(), options); }),
              testing::HasSubstr("the vecchia solver runs only on the CPU"));
}

}  // namespace
}  // namespace posterium::tests
