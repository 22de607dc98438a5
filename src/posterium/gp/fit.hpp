#pragma once

#include "posterium/gp/model.hpp"

namespace posterium::gp {

/// Fits a GP regression model to the rows of all ranks: maximizes the log marginal likelihood over the hyperparameters,
/// and then computes the posterior. Collective; a failure throws the same `Error` on every rank.
/// @param context The communicator, log, device and checkpoint. It must outlive the model.
/// @param data This rank's rows, possibly none, in any units: inputs `x`, targets `y` and optional known variances
///   `noise`. It is not copied if it is moved in.
/// @param options Must be equal on all ranks.
Model fit(parallel::Context& context, io::Dataset data, Options options = {});

/// Sets the domains in `read_options` that `options.lonlat` and `options.transform` require of the columns of `schema`,
/// so that the reader reports an invalid value with its line and column. Not collective.
void restrict_domains(const io::Schema& schema, const Options& options, io::ReadOptions& read_options);

/// Parses `options.kernel`, over the inputs of `geometry`, and `options.noise`. Omitted hyperparameters stay unset,
/// unless `options.optimize` is false and the kernel specifies some value: then the kernel's are 1. Not collective.
Covariance parse_covariance(const Geometry& geometry, const Options& options);

}  // namespace posterium::gp
