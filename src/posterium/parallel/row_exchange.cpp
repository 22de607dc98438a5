#include "posterium/parallel/row_exchange.hpp"

namespace posterium::parallel {
namespace {

/// MPI_Alltoallv with counts in columns.
Matrix exchange_columns(const Communicator& comm, const Matrix& outgoing, const std::vector<int>& send_counts,
                        const std::vector<int>& receive_counts) {
  Matrix incoming(outgoing.rows(), std::reduce(receive_counts.begin(), receive_counts.end(), Index{0}));
  const ContiguousDatatype column_type(outgoing.rows() * sizeof(double));
  MPI_Alltoallv(outgoing.data(), send_counts.data(), compute_displacements(send_counts).data(),
                column_type.get_handle(), incoming.data(), receive_counts.data(),
                compute_displacements(receive_counts).data(), column_type.get_handle(), comm.get_handle());
  return incoming;
}

}  // namespace

RowExchange::RowExchange(const Communicator& comm, std::span<const int> destinations)
    : comm_(comm), send_counts_(comm.size()), receive_counts_(comm.size()) {
  for (const int rank : destinations) ++send_counts_[rank];
  MPI_Alltoall(send_counts_.data(), 1, MPI_INT, receive_counts_.data(), 1, MPI_INT, comm.get_handle());
  std::vector<int> next_send_index = compute_displacements(send_counts_);
  send_indices_.reserve(destinations.size());
  for (const int rank : destinations) send_indices_.push_back(next_send_index[rank]++);
}

Matrix RowExchange::send_rows(View rows) const {
  Matrix outgoing(rows.cols(), rows.rows());
  for (Index i = 0; i < rows.rows(); ++i) {
    for (Index j = 0; j < rows.cols(); ++j) outgoing(j, send_indices_[i]) = rows(i, j);
  }
  outgoing = exchange_columns(comm_, outgoing, send_counts_, receive_counts_);
  return make_transposed(outgoing);
}

void RowExchange::send_rows(std::span<const float> rows, Index col_count, std::vector<float>& received_rows) const {
  // An indexed datatype lets MPI read the rows in place, which avoids a sorted copy.
  std::vector<int> rows_by_destination(send_indices_.size());
  for (std::size_t i = 0; i < send_indices_.size(); ++i) rows_by_destination[send_indices_[i]] = static_cast<int>(i);
  received_rows.resize(std::reduce(receive_counts_.begin(), receive_counts_.end(), Index{0}) * col_count);
  const ContiguousDatatype row_type(col_count, MPI_FLOAT);
  const std::vector<int> send_offsets = compute_displacements(send_counts_);
  const std::vector<int> receive_offsets = compute_displacements(receive_counts_);
  for (int shift = 0; shift < comm_.size(); ++shift) {
    const int destination = (comm_.rank() + shift) % comm_.size();
    const int source = (comm_.rank() + comm_.size() - shift) % comm_.size();
    MPI_Datatype indexed_type = MPI_DATATYPE_NULL;
    MPI_Type_create_indexed_block(send_counts_[destination], 1, rows_by_destination.data() + send_offsets[destination],
                                  row_type.get_handle(), &indexed_type);
    MPI_Type_commit(&indexed_type);
    MPI_Sendrecv(rows.data(), 1, indexed_type, destination, 0,
                 received_rows.data() + receive_offsets[source] * col_count, receive_counts_[source],
                 row_type.get_handle(), source, 0, comm_.get_handle(), MPI_STATUS_IGNORE);
    MPI_Type_free(&indexed_type);
  }
}

Matrix RowExchange::return_rows(View rows) const {
  return make_transposed(
      take_cols(exchange_columns(comm_, make_transposed(rows), receive_counts_, send_counts_), send_indices_));
}

Matrix redistribute_rows(const Communicator& comm, View rows, Index local_row_count) {
  if (!comm.any(rows.rows() != local_row_count)) return Matrix(rows);
  const std::vector<Index> range_ends = comm.all_gather(std::vector{comm.get_global_range(local_row_count).end});
  std::vector<int> destinations;
  destinations.reserve(rows.rows());
  for (const Index row : list_indices(comm.get_global_range(rows.rows()))) {
    destinations.push_back(static_cast<int>(std::ranges::upper_bound(range_ends, row) - range_ends.begin()));
  }
  return RowExchange(comm, destinations).send_rows(rows);
}

}  // namespace posterium::parallel
