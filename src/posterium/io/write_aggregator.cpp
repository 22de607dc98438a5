#include "posterium/io/write_aggregator.hpp"

#include <cstring>
#include <exception>

namespace posterium::io {
namespace {

constexpr int message_tag = 1;
/// MPI counts are 32-bit.
constexpr Index max_message_bytes = Index{1} << 30;

void write_records(std::string_view records, const WriteAggregator::WriteFunction& write) {
  while (!records.empty()) {
    Range range;
    std::memcpy(&range, records.data(), sizeof(range));
    write(records.substr(sizeof(range), range.size()), range.begin);
    records.remove_prefix(sizeof(range) + range.size());
  }
}

}  // namespace

void WriteAggregator::enqueue(int writer_rank, std::string_view bytes, Index offset) {
  if (bytes.empty()) return;
  const Range range{offset, offset + std::ssize(bytes)};
  Queue& queue = queues_[writer_rank];
  const std::scoped_lock lock(queue.mutex);
  queue.records.append(reinterpret_cast<const char*>(&range), sizeof(range)).append(bytes);
}

void WriteAggregator::flush(const WriteFunction& write) {
  std::vector<Index> send_sizes(comm_.size());
  std::vector<Index> receive_sizes(comm_.size());
  std::ranges::transform(queues_, send_sizes.begin(), [](const Queue& queue) { return std::ssize(queue.records); });
  MPI_Alltoall(send_sizes.data(), 1, MPI_INT64_T, receive_sizes.data(), 1, MPI_INT64_T, comm_.get_handle());
  comm_.run_collectively([&] { receive_buffer_.resize(std::ranges::max(receive_sizes)); });

  std::vector<MPI_Request> requests;
  for (int rank = 0; rank < comm_.size(); ++rank) {
    for (const Range chunk : split_into_chunks({0, send_sizes[rank]}, max_message_bytes)) {
      MPI_Isend(&queues_[rank].records[chunk.begin], parallel::to_mpi_count(chunk.size()), MPI_BYTE, rank, message_tag,
                comm_.get_handle(), &requests.emplace_back());
    }
  }
  // After a failed write, the remaining messages are still received, or their senders would block.
  std::exception_ptr failure;
  for (int distance = 1; distance < comm_.size(); ++distance) {
    const int sender = (comm_.rank() + distance) % comm_.size();
    for (const Range chunk : split_into_chunks({0, receive_sizes[sender]}, max_message_bytes)) {
      MPI_Recv(&receive_buffer_[chunk.begin], parallel::to_mpi_count(chunk.size()), MPI_BYTE, sender, message_tag,
               comm_.get_handle(), MPI_STATUS_IGNORE);
    }
    try {
      if (!failure) write_records(std::string_view(receive_buffer_).substr(0, receive_sizes[sender]), write);
    } catch (...) {
      failure = std::current_exception();
    }
  }
  MPI_Waitall(parallel::to_mpi_count(std::ssize(requests)), requests.data(), MPI_STATUSES_IGNORE);
  for (Queue& queue : queues_) queue.records.clear();
  comm_.run_collectively([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace posterium::io
