#pragma once

#include "data_options.hpp"
#include "predict_options.hpp"

namespace posterium::cli {

/// The arguments of score and report: a model, and the data to score it on.
struct ScoreOptions {
  void add_options(Job& job);

  std::string model_path;
  std::string data_path;  ///< For a neural process, it may be gp:NAME, or empty for the training generator.
  PredictOptions predict_options;
  DataOptions data_options;
};

/// Scores `model` on the file or the generated tasks that `path` names. Collective.
model::ScoreResult score_file(parallel::Context& context, model::Model& model, const std::string& path,
                              DataOptions data_options, const PredictOptions& options);

}  // namespace posterium::cli
