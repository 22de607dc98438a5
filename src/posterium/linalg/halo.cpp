#include "posterium/linalg/halo.hpp"

namespace posterium::linalg {
namespace {

/// Columns are exchanged in slices of 64 rows, which bounds the size of the message buffers.
std::vector<Range> split_into_slices(Index row_count) { return split_into_chunks({0, row_count}, 64); }

/// The columns that one side of an exchange sends or receives, grouped by the rank on the other side.
struct Endpoint {
  struct Message {
    int rank;
    Range positions;  ///< Indices into `columns`.
  };

  explicit Endpoint(const std::vector<int>& counts) {
    Index end = 0;
    for (int rank = 0; rank < std::ssize(counts); ++rank) {
      if (counts[rank] > 0) messages.push_back({rank, {end, end + counts[rank]}});
      end += counts[rank];
    }
    columns.resize(end);
  }

  std::vector<Message> messages;
  std::vector<Index> columns;
};

/// Sends the columns of `source` that `sender` lists, and returns the received columns in the order of `receiver`.
Matrix exchange_columns(MPI_Comm comm, View source, const Endpoint& sender, const Endpoint& receiver) {
  const parallel::ContiguousDatatype column_type(source.rows(), MPI_DOUBLE);
  std::vector<MPI_Request> requests;
  requests.reserve(sender.messages.size() + receiver.messages.size());
  Matrix received(source.rows(), std::ssize(receiver.columns));
  const Matrix sent = take_cols(source, sender.columns);
  for (const auto& [rank, positions] : receiver.messages) {
    MPI_Irecv(received.col(positions.begin).data(), parallel::to_mpi_count(positions.size()), column_type.get_handle(),
              rank, 0, comm, &requests.emplace_back());
  }
  for (const auto& [rank, positions] : sender.messages) {
    MPI_Isend(sent.col(positions.begin).data(), parallel::to_mpi_count(positions.size()), column_type.get_handle(),
              rank, 0, comm, &requests.emplace_back());
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  return received;
}

}  // namespace

struct Halo::Exchange {
  MPI_Comm comm;
  Endpoint owned;
  Endpoint ghosts;
};

Halo::Halo(const parallel::Communicator& comm, Index owned_count, const std::vector<Index>& ghost_indices)
    : ghost_count_(std::ssize(ghost_indices)) {
  if (!comm.any(!ghost_indices.empty())) return;
  const std::vector<Index> range_begins = comm.all_gather(std::vector{comm.get_global_range(owned_count).begin});
  const auto find_owner = [&](Index global_index) {
    return std::ranges::upper_bound(range_begins, global_index) - range_begins.begin() - 1;
  };
  std::vector<int> ghost_counts(comm.size());
  for (const Index global_index : ghost_indices) ++ghost_counts[find_owner(global_index)];
  std::vector<int> requested_counts(comm.size());
  MPI_Alltoall(ghost_counts.data(), 1, MPI_INT, requested_counts.data(), 1, MPI_INT, comm.get_handle());
  exchange_ = std::make_unique<Exchange>(comm.get_handle(), Endpoint(requested_counts), Endpoint(ghost_counts));

  std::vector<int> next_position = parallel::compute_displacements(ghost_counts);
  std::vector<Index> requested_columns(ghost_indices.size());
  for (Index ghost = 0; ghost < ghost_count_; ++ghost) {
    const Index owner = find_owner(ghost_indices[ghost]);
    const int position = next_position[owner]++;
    exchange_->ghosts.columns[position] = ghost;
    requested_columns[position] = ghost_indices[ghost] - range_begins[owner];
  }
  MPI_Alltoallv(requested_columns.data(), ghost_counts.data(), parallel::compute_displacements(ghost_counts).data(),
                MPI_INT64_T, exchange_->owned.columns.data(), requested_counts.data(),
                parallel::compute_displacements(requested_counts).data(), MPI_INT64_T, comm.get_handle());
}

Halo::Halo(Halo&&) noexcept = default;
Halo& Halo::operator=(Halo&&) noexcept = default;
Halo::~Halo() = default;

GhostedColumns Halo::fetch_ghosts(View owned) const {
  GhostedColumns result{owned, Matrix(owned.rows(), ghost_count_)};
  if (!exchange_) return result;
  for (const Range slice : split_into_slices(owned.rows())) {
    const Matrix received =
        exchange_columns(exchange_->comm, owned.row_block(slice), exchange_->owned, exchange_->ghosts);
    for (Index j = 0; j < received.cols(); ++j)
      std::ranges::copy(received.col(j), &result.ghosts(slice.begin, exchange_->ghosts.columns[j]));
  }
  return result;
}

void Halo::accumulate_ghosts(View ghosts, MutableView owned) const {
  if (!exchange_) return;
  for (const Range slice : split_into_slices(owned.rows())) {
    const Matrix received =
        exchange_columns(exchange_->comm, ghosts.row_block(slice), exchange_->ghosts, exchange_->owned);
    for (Index j = 0; j < received.cols(); ++j) {
      const Index item = exchange_->owned.columns[j];
      add_scaled(1, as_column(received.col(j)), owned.block(slice, {item, item + 1}));
    }
  }
}

}  // namespace posterium::linalg
