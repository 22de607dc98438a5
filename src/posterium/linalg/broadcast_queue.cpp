#include "posterium/linalg/broadcast_queue.hpp"

#include <utility>

namespace posterium::linalg {

void BroadcastQueue::start_broadcast(MutableView values, int root, const parallel::Communicator& comm) {
  if (comm.size() == 1 || values.empty()) return;
  double* buffer = values.data();
  if (!backend_.is_host()) {
    staged_.push_back(comm.rank() == root ? StagedMatrix{backend_.copy_to_host(values), {}}
                                          : StagedMatrix{Matrix(values.rows(), values.cols()), values});
    buffer = staged_.back().host.data();
  }
  MPI_Ibcast(buffer, parallel::to_mpi_count(values.rows() * values.cols()), MPI_DOUBLE, root, comm.get_handle(),
             &requests_.emplace_back());
}

void BroadcastQueue::wait_all() {
  MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
  requests_.clear();
  for (const auto& [host, target] : std::exchange(staged_, {})) {
    if (!target.empty()) backend_.upload(host, target);
  }
}

}  // namespace posterium::linalg
