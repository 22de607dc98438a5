#pragma once

#include <nlohmann/json.hpp>

#include <memory>
#include <optional>

#include "posterium/io/dataset.hpp"
#include "posterium/stats/classification.hpp"
#include "posterium/stats/predictive.hpp"

namespace posterium::gp {
class Model;
}
namespace posterium::nngp {
class Model;
}
namespace posterium::bnn {
class Model;
}
namespace posterium::np {
class Model;
}

/// One interface to the fitted models of all four families.
namespace posterium::model {

enum class Family { gp, nngp, bnn, np };
inline constexpr EnumNames<Family, 4> family_names{"model family", {"gp", "nngp", "bnn", "np"}};

struct PredictOptions {
  /// Neural processes only, which require it: this rank's observed rows, with targets. It may have no rows. Its `group`
  /// and that of the query both identify each row's task, or neither has a column and all rows form one task.
  const io::Dataset* context = nullptr;
  /// The number of Monte Carlo samples that a `bnn` (default: 20) or a latent `np` (default: 50) averages.
  std::optional<Index> samples{};
  /// The seed of those samples.
  std::uint64_t seed = 0;
  /// When a classifier abstains. By default, on rows as uncertain as the top 2.5% of its validation rows.
  stats::AbstentionOptions abstention{};
  /// If false, `classify` may return zero uncertainties, which dominate the cost of an `nngp`.
  bool with_uncertainty = true;
};

struct SampleOptions {
  /// The number of joint samples.
  Index count = 1;
  /// The seed of the samples, which do not depend on the rank count.
  std::uint64_t seed = 0;
  /// Whether to sample observations instead of the latent function.
  bool with_noise = false;
  /// As in `PredictOptions`.
  const io::Dataset* context = nullptr;
  /// Whether a neural process with a latent path samples point by point, as one without it always does.
  bool autoregressive = false;
};

struct ScoreOptions {
  /// `with_uncertainty` is ignored, and `context` is optional.
  PredictOptions prediction{};
  /// For a neural process without `prediction.context`: the fraction of each task's rows that it observes, in [0, 1).
  /// The other rows are scored. The default is 0.5, or 0.125 for images.
  std::optional<double> context_fraction{};
};

/// The scores over all ranks, and this rank's part of the data behind them.
struct ScoreResult {
  io::Json scores{};  ///< With the keys of `posterium score --json`.
  /// The scored rows. A neural process moves all rows of a task to one rank.
  io::Dataset data{};
  stats::Predictions predictions{};        ///< For `data`, in regression.
  stats::Classification classification{};  ///< For `data`, in classification.
  io::Dataset context{};                   ///< For a neural process: the observed rows of the tasks in `data`.
};

/// The origin of a neural process's training tasks.
struct TaskMetadata {
  std::string column;              ///< The name of the column that identifies a row's task.
  std::vector<Index> image_shape;  ///< Height, width and channels if each task was an image; otherwise empty.
  std::string generator;           ///< Such as "gp:rbf" if the tasks were generated; otherwise empty.
};

/// A fitted model of any family. The `parallel::Context` that it was created with must outlive it.
///
/// `data` holds this rank's rows, and results have a row for each of them. `data.x` has a column for each of
/// `get_schema().list_input_names()`. `data.noise`, for a `gp` only, has each row's known variance or no column. A rank
/// without rows may pass `io::Dataset()`. Options must be equal on all ranks. Invalid input, or an operation that the
/// model does not support, throws the same `Error` on every rank.
class Model {
 public:
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  // Rank-local accessors.

  Family get_family() const { return family_; }
  /// The training data's feature and target columns, and its classes.
  virtual const io::Schema& get_schema() const = 0;
  /// The hyperparameters and fit statistics, with the keys of `posterium inspect --json`.
  virtual io::Json get_summary() const = 0;
  /// Has a value only for a neural process.
  virtual std::optional<TaskMetadata> get_task_metadata() const { return std::nullopt; }
  /// Whether `classify` returns the aleatoric part of the uncertainty.
  virtual bool has_aleatoric_uncertainty() const { return false; }
  /// Restricts `options` to the values that the model accepts, so that `io::read_rows` reports where others occur.
  virtual void restrict_domains(io::ReadOptions& /*options*/) const {}

  // Collective operations.

  /// Writes the model file `path`, which `load_model` reads at any rank count.
  virtual void save(const std::string& path) const = 0;

  /// Regression only: the predictive distribution of each target.
  stats::Predictions predict(const io::Dataset& data, const PredictOptions& options = {});
  /// Regression only: the predictive means, with a column for each target, in the targets' units. It skips the
  /// variances where the family allows.
  Matrix predict_mean(const io::Dataset& data, const PredictOptions& options = {});
  /// Regression only: joint samples in the targets' units, with `options.count` columns for each target in turn.
  Matrix sample(const io::Dataset& data, const SampleOptions& options = {});
  /// Classification only: the class probabilities and the uncertainty.
  stats::Classification classify(const io::Dataset& data, const PredictOptions& options = {});

  /// Scores the predictions against `data.y`. Without columns in `data.y`, a classifier reports only its uncertainty
  /// and abstention rate. A neural process that was trained on images also takes one image in each row of `data.x`,
  /// with `data.schema.image_shape` set.
  ScoreResult score(io::Dataset data, const ScoreOptions& options = {});
  /// Neural processes only: scores `task_count` new tasks of `generator`, such as "gp:rbf". The tasks include their
  /// context, so only `options.samples` and `options.seed` apply; the seed also selects the tasks.
  virtual ScoreResult score_generated_tasks(const std::string& generator, Index task_count,
                                            const PredictOptions& options);

 protected:
  Model(const parallel::Context& context, Family family) : context_(context), family_(family) {}

  const parallel::Communicator& get_comm() const { return context_.comm; }
  /// The pooled scores of `predictions` against `targets`, and those of each target if there are several. Collective.
  io::Json compute_regression_scores(const stats::Predictions& predictions, View targets) const;

 private:
  // The public functions call these after checking that the model supports the operation and its arguments.
  virtual stats::Predictions compute_predictions(const io::Dataset& data, const PredictOptions& options) = 0;
  virtual Matrix compute_means(const io::Dataset& data, const PredictOptions& options);
  virtual Matrix compute_samples(const io::Dataset& data, const SampleOptions& options) = 0;
  virtual stats::Classification compute_classification(const io::Dataset& data, const PredictOptions& options);
  virtual ScoreResult compute_scores(io::Dataset data, const ScoreOptions& options);

  void require_regression(std::string_view operation) const;
  void check_arguments(const io::Dataset& data, const io::Dataset* context_rows) const;

  const parallel::Context& context_;
  Family family_;
};

/// Reads the model file `path`, of any family and any released format. `context` selects the ranks and the device, and
/// must outlive the model. Collective.
std::unique_ptr<Model> load_model(parallel::Context& context, const std::string& path);
/// The same for a `file` that has already been read. Collective.
std::unique_ptr<Model> load_model(parallel::Context& context, const io::ModelFile& file);

/// Takes ownership of `model`, which was fitted or loaded with `context`. Rank-local.
std::unique_ptr<Model> make_model(const parallel::Context& context, gp::Model model);
std::unique_ptr<Model> make_model(const parallel::Context& context, nngp::Model model);
std::unique_ptr<Model> make_model(const parallel::Context& context, bnn::Model model);
std::unique_ptr<Model> make_model(const parallel::Context& context, np::Model model);

}  // namespace posterium::model
