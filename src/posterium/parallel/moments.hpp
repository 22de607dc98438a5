#pragma once

#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// Summary statistics of one column, over the rows of all ranks.
struct Moments {
  double mean = 0;
  double standard_deviation = 0;  ///< With divisor n. Exactly zero for a constant column.
  double min = 0;
  double max = 0;
};

/// The statistics of each column of `local_rows`. At least one rank must have a row. Collective.
std::vector<Moments> compute_column_moments(const Communicator& comm, View local_rows);

}  // namespace posterium::parallel
