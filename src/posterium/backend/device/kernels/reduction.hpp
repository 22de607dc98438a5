#pragma once

#include "posterium/backend/device/kernels/expression.hpp"

namespace posterium::backend::device {

/// Adds to column c of `sums` the factor times the sum of the c-th run of `run_length` columns of `values`, or of their
/// squares.
struct SumColumnRuns {
  View values;
  Index run_length = 0;
  bool squares_values = false;
  double factor = 1;
  MutableView sums;

  ThreadCounts get_thread_counts() const { return {sums.rows(), sums.cols()}; }

  POSTERIUM_HOST_DEVICE void operator()(Index i, Index c) const {
    double sum = 0;
    const Index end = std::min((c + 1) * run_length, values.cols());
    for (Index j = c * run_length; j < end; ++j) sum += squares_values ? values(i, j) * values(i, j) : values(i, j);
    sums(i, c) += factor * sum;
  }
};

}  // namespace posterium::backend::device
