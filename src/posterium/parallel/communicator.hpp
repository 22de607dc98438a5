#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "posterium/core/matrix.hpp"

namespace posterium::parallel {

/// Narrows `count` to MPI's 32-bit count type. Throws `std::length_error` if it does not fit.
int to_mpi_count(Index count);

/// Whether MPI_Finalize has run, after which no handle may be freed.
bool is_mpi_finalized();

/// A non-owning wrapper of an MPI communicator. The constructor, the accessors and `share` are rank-local; all other
/// methods are collective.
class Communicator {
 public:
  /// `handle` must remain valid while this object or a copy of it is used.
  explicit Communicator(MPI_Comm handle);
  /// A communicator of only this rank: the library's duplicate of MPI_COMM_SELF.
  static Communicator get_self();

  MPI_Comm get_handle() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  /// This rank's local range in an even partition of `count` items into consecutive ranges, in rank order.
  Range share(Index count) const { return get_even_partition(count, size_, rank_); }

  void barrier() const { MPI_Barrier(handle_); }
  /// Replaces `values` by their elementwise sum, minimum or maximum over all ranks. The length must be the same on
  /// every rank.
  void sum_in_place(std::span<double> values) const { all_reduce(values, MPI_SUM); }
  void min_in_place(std::span<double> values) const { all_reduce(values, MPI_MIN); }
  void max_in_place(std::span<double> values) const { all_reduce(values, MPI_MAX); }
  /// Replaces `values` on rank `root` by their elementwise sum over all ranks. Other ranks' `values` are unchanged.
  void sum_to_rank(int root, std::span<double> values) const;
  /// The sum, minimum or maximum of `value` over all ranks. `T` is double, int, `Index` or `std::uint64_t`.
  template <class T>
  T sum(T value) const {
    return all_reduce_scalar(value, MPI_SUM);
  }
  template <class T>
  T min(T value) const {
    return all_reduce_scalar(value, MPI_MIN);
  }
  template <class T>
  T max(T value) const {
    return all_reduce_scalar(value, MPI_MAX);
  }
  /// Whether `value` is true on at least one rank.
  bool any(bool value) const { return max<int>(value ? 1 : 0) != 0; }
  /// The global indices of this rank's `local_count` items, if all ranks' items are concatenated in rank order.
  Range get_global_range(Index local_count) const;

  /// Overwrites `values` with those of rank `root` (default 0). The length must be the same on every rank, and `T` must
  /// be trivially copyable.
  template <class T>
  void broadcast(std::span<T> values, int root = 0) const {
    broadcast_bytes(std::as_writable_bytes(values), root);
  }
  /// Overwrites `text` with that of rank `root` (default 0). Lengths may differ.
  void broadcast(std::string& text, int root = 0) const;
  /// Sends `outgoing` to rank (rank() + `offset`) mod size(), and returns the matrix of rank (rank() − `offset`) mod
  /// size(), which must have the same row count and `incoming_col_count` columns. Requires |offset| ≤ size().
  Matrix shift_ring(int offset, const Matrix& outgoing, Index incoming_col_count) const;
  /// Returns the `local_bytes` of rank `sender` on rank 0, and an empty string on the other ranks.
  std::string send_to_root(std::string_view local_bytes, int sender) const;

  /// The concatenation of all ranks' `local_items`, in rank order. `T` must be trivially copyable.
  template <class T>
  std::vector<T> all_gather(const std::vector<T>& local_items) const {
    const std::vector<int> counts = all_gather_counts(std::ssize(local_items));
    std::vector<T> gathered_items(sum_counts(counts));
    all_gather_items(local_items.data(), gathered_items.data(), counts, sizeof(T));
    return gathered_items;
  }
  /// The concatenation of all ranks' `local_rows`, in rank order. The column count must be the same on every rank.
  Matrix all_gather_rows(View local_rows) const;

  /// Calls `function`, which must not communicate, on every rank. If it throws `Error` or `std::bad_alloc` on any rank,
  /// every rank throws the `Error` of the lowest failing rank.
  void run_collectively(const std::function<void()>& function) const;
  /// Calls `function` on rank 0 only, and propagates its errors as `run_collectively` does.
  void run_on_root(const std::function<void()>& function) const;

 private:
  template <class T>
  static MPI_Datatype get_datatype() {
    if constexpr (std::is_same_v<T, double>)
      return MPI_DOUBLE;
    else if constexpr (std::is_same_v<T, int>)
      return MPI_INT;
    else if constexpr (std::is_same_v<T, Index>)
      return MPI_INT64_T;
    else if constexpr (std::is_same_v<T, std::uint64_t>)
      return MPI_UINT64_T;
  }
  template <class T>
  T all_reduce_scalar(T value, MPI_Op operation) const {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, get_datatype<T>(), operation, handle_);
    return value;
  }
  static Index sum_counts(const std::vector<int>& counts);
  void all_reduce(std::span<double> values, MPI_Op operation) const;
  void broadcast_bytes(std::span<std::byte> bytes, int root) const;
  std::vector<int> all_gather_counts(Index local_count) const;
  void all_gather_items(const void* local_items, void* gathered_items, const std::vector<int>& counts,
                        std::size_t item_bytes) const;

  MPI_Comm handle_;
  int rank_ = 0;
  int size_ = 1;
};

/// Owns a communicator derived from another. The factories and the destructor are collective. It may outlive
/// MPI_Finalize.
class Subcommunicator : public Communicator {
 public:
  /// The ranks of `parent`, with messages that cannot match those on `parent`, and with MPI errors fatal.
  static Subcommunicator duplicate(const Communicator& parent);
  /// The ranks of `parent` that pass the same non-negative `color`, in their order in `parent`.
  static Subcommunicator split(const Communicator& parent, int color);
  /// The ranks of `parent` on this rank's shared-memory node.
  static Subcommunicator split_by_node(const Communicator& parent);

  Subcommunicator(const Subcommunicator&) = delete;
  Subcommunicator& operator=(const Subcommunicator&) = delete;
  ~Subcommunicator();

 private:
  using Communicator::Communicator;
};

/// Owns an MPI datatype of contiguous elements, so that message counts can be in rows or columns. Rank-local.
class ContiguousDatatype {
 public:
  /// A datatype of `element_count` elements of `element_type` (default MPI_BYTE).
  explicit ContiguousDatatype(std::size_t element_count, MPI_Datatype element_type = MPI_BYTE);
  ContiguousDatatype(const ContiguousDatatype&) = delete;
  ContiguousDatatype& operator=(const ContiguousDatatype&) = delete;
  ~ContiguousDatatype() { MPI_Type_free(&handle_); }
  MPI_Datatype get_handle() const { return handle_; }

 private:
  MPI_Datatype handle_ = MPI_DATATYPE_NULL;
};

/// The exclusive prefix sum of `counts`: the displacements of MPI_Allgatherv and MPI_Alltoallv. Rank-local.
std::vector<int> compute_displacements(const std::vector<int>& counts);

}  // namespace posterium::parallel
