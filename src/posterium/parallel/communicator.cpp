#include "posterium/parallel/communicator.hpp"

#include <limits>
#include <new>
#include <stdexcept>

#include "posterium/core/error.hpp"

namespace posterium::parallel {
namespace {

/// In elements. Longer buffers are sent in several messages.
constexpr Index max_message_length = Index{1} << 27;

}  // namespace

int to_mpi_count(Index count) {
  if (count > std::numeric_limits<int>::max()) {
    throw std::length_error(fmt::format("a message of {} elements exceeds MPI's 32-bit count; use more ranks", count));
  }
  return static_cast<int>(count);
}

bool is_mpi_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

std::vector<int> compute_displacements(const std::vector<int>& counts) {
  std::vector<int> displacements;
  Index offset = 0;
  for (const int count : counts) {
    displacements.push_back(to_mpi_count(offset));
    offset += count;
  }
  return displacements;
}

Communicator::Communicator(MPI_Comm handle) : handle_(handle) {
  MPI_Comm_rank(handle, &rank_);
  MPI_Comm_size(handle, &size_);
}

Communicator Communicator::get_self() {
  static const Subcommunicator duplicate = Subcommunicator::duplicate(Communicator(MPI_COMM_SELF));
  return Communicator(duplicate.get_handle());
}

Range Communicator::get_global_range(Index local_count) const {
  Index end = 0;
  MPI_Scan(&local_count, &end, 1, MPI_INT64_T, MPI_SUM, handle_);
  return {end - local_count, end};
}

void Communicator::all_reduce(std::span<double> values, MPI_Op operation) const {
  for (const Range chunk : split_into_chunks({0, std::ssize(values)}, max_message_length)) {
    MPI_Allreduce(MPI_IN_PLACE, &values[chunk.begin], to_mpi_count(chunk.size()), MPI_DOUBLE, operation, handle_);
  }
}

void Communicator::sum_to_rank(int root, std::span<double> values) const {
  MPI_Reduce(rank_ == root ? MPI_IN_PLACE : values.data(), values.data(), to_mpi_count(std::ssize(values)), MPI_DOUBLE,
             MPI_SUM, root, handle_);
}

Matrix Communicator::shift_ring(int offset, const Matrix& outgoing, Index incoming_col_count) const {
  Matrix incoming(outgoing.rows(), incoming_col_count);
  const ContiguousDatatype column_type(outgoing.rows(), MPI_DOUBLE);
  MPI_Sendrecv(outgoing.data(), to_mpi_count(outgoing.cols()), column_type.get_handle(),
               (rank_ + size_ + offset) % size_, 0, incoming.data(), to_mpi_count(incoming_col_count),
               column_type.get_handle(), (rank_ + size_ - offset) % size_, 0, handle_, MPI_STATUS_IGNORE);
  return incoming;
}

void Communicator::broadcast_bytes(std::span<std::byte> bytes, int root) const {
  for (const Range chunk : split_into_chunks({0, std::ssize(bytes)}, max_message_length)) {
    MPI_Bcast(&bytes[chunk.begin], to_mpi_count(chunk.size()), MPI_BYTE, root, handle_);
  }
}

void Communicator::broadcast(std::string& text, int root) const {
  std::size_t length = text.size();
  broadcast(std::span(&length, 1), root);
  text.resize(length);
  broadcast(std::span(text), root);
}

std::string Communicator::send_to_root(std::string_view local_bytes, int sender) const {
  if (sender == 0) return std::string(is_root() ? local_bytes : "");
  std::size_t length = local_bytes.size();
  broadcast(std::span(&length, 1), sender);
  std::string bytes(is_root() ? length : 0, '\0');
  for (const Range chunk : split_into_chunks({0, static_cast<Index>(length)}, max_message_length)) {
    if (rank_ == sender) MPI_Send(&local_bytes[chunk.begin], to_mpi_count(chunk.size()), MPI_BYTE, 0, 0, handle_);
    if (is_root())
      MPI_Recv(&bytes[chunk.begin], to_mpi_count(chunk.size()), MPI_BYTE, sender, 0, handle_, MPI_STATUS_IGNORE);
  }
  return bytes;
}

Index Communicator::sum_counts(const std::vector<int>& counts) {
  return std::reduce(counts.begin(), counts.end(), Index{0});
}

std::vector<int> Communicator::all_gather_counts(Index local_count) const {
  const int count = to_mpi_count(local_count);
  std::vector<int> counts(size_);
  MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, handle_);
  return counts;
}

void Communicator::all_gather_items(const void* local_items, void* gathered_items, const std::vector<int>& counts,
                                    std::size_t item_bytes) const {
  const ContiguousDatatype item_type(item_bytes);
  MPI_Allgatherv(local_items, counts[rank_], item_type.get_handle(), gathered_items, counts.data(),
                 compute_displacements(counts).data(), item_type.get_handle(), handle_);
}

Matrix Communicator::all_gather_rows(View local_rows) const {
  if (size_ == 1) return Matrix(local_rows);
  const std::vector<int> counts = all_gather_counts(local_rows.rows());
  Matrix transposed(local_rows.cols(), sum_counts(counts));
  all_gather_items(make_transposed(local_rows).data(), transposed.data(), counts, local_rows.cols() * sizeof(double));
  return make_transposed(transposed);
}

void Communicator::run_collectively(const std::function<void()>& function) const {
  ErrorCode code = ErrorCode::input;
  std::string message;
  try {
    function();
  } catch (const Error& error) {
    code = error.get_code();
    message = error.what();
  } catch (const std::bad_alloc&) {
    message = "out of memory; use more nodes or fewer rows";
  }
  const int first_failed_rank = min(message.empty() ? size_ : rank_);
  if (first_failed_rank == size_) return;
  broadcast(std::span(&code, 1), first_failed_rank);
  broadcast(message, first_failed_rank);
  throw Error(code, message);
}

void Communicator::run_on_root(const std::function<void()>& function) const {
  run_collectively([&] {
    if (is_root()) function();
  });
}

Subcommunicator Subcommunicator::duplicate(const Communicator& parent) {
  MPI_Comm handle = MPI_COMM_NULL;
  MPI_Comm_dup(parent.get_handle(), &handle);
  // Return codes are not checked, so an inherited MPI_ERRORS_RETURN would hide failures.
  MPI_Comm_set_errhandler(handle, MPI_ERRORS_ARE_FATAL);
  return Subcommunicator{handle};
}

Subcommunicator Subcommunicator::split(const Communicator& parent, int color) {
  MPI_Comm handle = MPI_COMM_NULL;
  MPI_Comm_split(parent.get_handle(), color, parent.rank(), &handle);
  return Subcommunicator{handle};
}

Subcommunicator Subcommunicator::split_by_node(const Communicator& parent) {
  MPI_Comm handle = MPI_COMM_NULL;
  MPI_Comm_split_type(parent.get_handle(), MPI_COMM_TYPE_SHARED, parent.rank(), MPI_INFO_NULL, &handle);
  return Subcommunicator{handle};
}

Subcommunicator::~Subcommunicator() {
  MPI_Comm handle = get_handle();
  if (!is_mpi_finalized()) MPI_Comm_free(&handle);
}

ContiguousDatatype::ContiguousDatatype(std::size_t element_count, MPI_Datatype element_type) {
  MPI_Type_contiguous(to_mpi_count(static_cast<Index>(element_count)), element_type, &handle_);
  MPI_Type_commit(&handle_);
}

}  // namespace posterium::parallel
