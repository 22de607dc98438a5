#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "posterium/core/matrix.hpp"

namespace posterium::io {

/// Initializes HDF5 without its exit handler, which crashes after a write to a full disk and reports HDF5's own memory
/// leak after a read of a corrupt object header. Only a program's `main` may call it, before MPI_Init.
void initialize_hdf5();

/// Owns an HDF5 identifier of any kind.
class Hdf5Id {
 public:
  explicit Hdf5Id(std::int64_t id) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Hdf5Id& operator=(Hdf5Id&&) = delete;
  ~Hdf5Id();

  operator std::int64_t() const { return id_; }

 private:
  std::int64_t id_;
};

/// An HDF5 file, opened by one rank. Failures are `Error`s that name the file. HDF5's error handler is disabled only
/// for the duration of each call.
class Hdf5File {
 public:
  static Hdf5File open(const std::string& path);
  /// Creates or truncates `path`. Error messages name `display_path`.
  static Hdf5File create(const std::string& path, const std::string& display_path);

  /// The paths of all numeric datasets.
  std::vector<std::string> list_datasets() const;
  std::vector<Index> get_shape(const std::string& dataset) const;
  bool has_integer_type(const std::string& dataset) const;
  /// Reads `rows` of a dataset of any numeric type. Each row is flattened into one column of the result.
  Matrix read_transposed(const std::string& dataset, Range rows) const;
  /// Whether `object` has `attribute`, of any type.
  bool has_attribute(const std::string& object, const std::string& attribute) const;
  /// Returns the strings of `attribute`, or none if it is absent or has another type.
  std::vector<std::string> read_string_attribute(const std::string& object, const std::string& attribute) const;

  /// Allocates a contiguous row-major matrix. Returns its byte offset in the file, at which any rank may write it.
  Index allocate_dataset(const std::string& dataset, Index row_count, Index column_count,
                         Precision precision = Precision::float64);
  void write_string_attribute(const std::string& object, const std::string& attribute,
                              const std::vector<std::string>& strings);
  void flush();

 private:
  Hdf5File(std::int64_t id, std::string error_message);
  template <class Status>
  Status check_status(Status status) const;
  Hdf5Id adopt_id(std::int64_t id) const { return Hdf5Id(check_status(id)); }

  std::string error_message_;
  Hdf5Id file_;
};

}  // namespace posterium::io
