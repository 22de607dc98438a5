#pragma once

#include <span>
#include <vector>

#include "posterium/parallel/communicator.hpp"

namespace posterium::parallel {

/// An all-to-all exchange of rows, and its reverse. Received rows are ordered by source rank, and then by their index
/// on that rank. The constructor and all methods are collective.
class RowExchange {
 public:
  /// Local row i goes to rank `destinations[i]`.
  RowExchange(const Communicator& comm, std::span<const int> destinations);

  /// Sends `rows`, which has one row per destination, and returns the received rows.
  Matrix send_rows(View rows) const;
  /// The same for row-major `rows` of `col_count` entries each. Resizes `received_rows`.
  void send_rows(std::span<const float> rows, Index col_count, std::vector<float>& received_rows) const;
  /// The reverse exchange: `rows` has one row per received row. The result is in the order of `destinations`.
  Matrix return_rows(View rows) const;

 private:
  Communicator comm_;
  std::vector<Index> send_indices_;  ///< The index of each local row in the send buffer.
  std::vector<int> send_counts_;
  std::vector<int> receive_counts_;
};

/// Repartitions `rows`, preserving their global order, so that this rank has `local_row_count` of them. Collective.
Matrix redistribute_rows(const Communicator& comm, View rows, Index local_row_count);

}  // namespace posterium::parallel
