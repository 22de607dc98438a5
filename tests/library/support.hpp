#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "posterium/gp/fit.hpp"

/// Every test runs on all ranks. Tests use EXPECT, not ASSERT, where an early return would deadlock the other ranks.
namespace posterium::tests {

/// The context of MPI_COMM_WORLD. It distributes even small matrices over the ranks.
parallel::Context& get_world_context();
inline const parallel::Communicator& get_comm() { return get_world_context().comm; }

/// The path of `name` in a temporary directory that is common to all ranks.
std::string get_temp_path(const std::string& name);
/// Writes `bytes` to get_temp_path(name) and returns that path. Collective.
std::string write_temp_file(const std::string& name, std::string_view bytes);

Matrix make_matrix(Index row_count, Index column_count, const std::function<double(Index, Index)>& compute_entry);
Matrix sample_uniform(Index row_count, Index column_count, std::uint64_t seed);
Matrix sample_normal(Index row_count, Index column_count, std::uint64_t seed);
/// A column of function(row) for each row of `x`.
Matrix map_rows(View x, const std::function<double(const Vector&)>& function);
/// sin(6 · first input) + cos(4 · last input) for each row of `x`, plus Gaussian noise.
Matrix sample_sinusoid(View x, double noise_std, std::uint64_t seed = 99);

/// This rank's rows in an even partition of `global_rows`.
Matrix get_local_rows(View global_rows);
/// The rows of all ranks, in rank order. Collective.
Matrix gather_rows(View local_rows);

/// Both return NaN, which fails every comparison, if the shapes differ or `a` is empty.
double compute_max_difference(View a, View b);
double compute_rms_difference(View a, View b);
/// Succeeds if max |actual − expected| ≤ tolerance · max |expected|, and both matrices are nonempty and finite.
testing::AssertionResult is_close(View actual, View expected, double tolerance);

/// The message of the `Error` that `operation` throws, or "no error".
std::string capture_error(const std::function<void()>& operation);

/// The default options, except for `kernel`.
gp::Options make_options(const std::string& kernel = "matern32");
/// A GP with a zero mean and no hyperparameter optimization.
gp::Options make_fixed_options(const std::string& kernel, double noise_variance);
/// Distributes the global matrices `x` and `y`, and fits them. Collective.
gp::Model fit_gp(View x, View y, const gp::Options& options);

/// The predictions of one target at all rows of the global matrix `x`, in the target's units. Collective.
struct GatheredPredictions {
  GatheredPredictions(gp::Model& model, View x, Index target_index = 0);
  Matrix mean;
  Matrix std;
  Matrix latent_std;
};

}  // namespace posterium::tests
