#pragma once

#include "posterium/gp/solvers/common/vecchia_factor.hpp"
#include "posterium/gp/solvers/solver.hpp"

/// The last points in the ordering take their neighbors from nearly all other points, so they behave like test points.
/// Matrix arguments have a row for each local point.
namespace posterium::gp {

/// A column for each index in `ordering_range`, with a 1 in the row of the point that has that ordering index.
Matrix make_unit_columns(const DistributedPoints& training_points, Range ordering_range);

/// The rows of the last `count` points, sorted by ordering index, on every rank. Collective.
Matrix gather_last_rows(const DistributedPoints& training_points, View rows, Index count);

/// Predicts each of the last `count` points from its neighbors, and from inducing weights fitted without it.
/// Collective.
LeaveOneOut predict_leave_one_out(const VecchiaFactor& factor, View y, Index count);

}  // namespace posterium::gp
