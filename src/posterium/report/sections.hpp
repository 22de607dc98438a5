#pragma once

#include <functional>

#include "posterium/io/dataset.hpp"
#include "posterium/report/page.hpp"
#include "posterium/stats/classification.hpp"
#include "posterium/stats/predictive.hpp"

/// The sections of a model's report. Functions that take a communicator are collective, and take this rank's rows.
namespace posterium::report {

/// Plots observed against predicted values, standardized residuals and calibration, for the first four targets.
void add_regression_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                            const stats::Predictions& predictions);

/// Plots the mean and its 95% interval for one input, or heatmaps of the mean and the standard deviation for two.
/// `predict` is called collectively.
void add_function_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                          const std::function<stats::Predictions(View)>& predict);

/// Plots the confusion matrix, calibration, accuracy against the abstention rate, and the most uncertain images.
void add_classification_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                                const stats::Classification& predictions);

/// Plots permutation importance: the RMS change of the outputs when one feature is permuted. `compute_outputs` is
/// called collectively.
void add_importance_section(Page& page, const parallel::Communicator& comm, const io::Dataset& data,
                            const std::function<Matrix(View)>& compute_outputs);

/// Plots the first tasks of a neural process with one or two inputs. All rows of a task must be on one rank.
void add_tasks_section(Page& page, const parallel::Communicator& comm, const io::Dataset& context,
                       const io::Dataset& targets, const stats::Predictions& predictions);

/// Plots the training curve, if `summary` has the key `curve`.
void add_training_section(Page& page, const io::Json& summary);

}  // namespace posterium::report
