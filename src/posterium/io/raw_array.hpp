#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "posterium/core/matrix.hpp"

namespace posterium::io {

/// A non-owning view of a .npy or IDX array, whose elements are converted to double when they are read.
class RawArray {
 public:
  /// Parse the header of NumPy's .npy format or of MNIST's IDX format. `path` is for messages.
  static RawArray parse_npy(std::string_view bytes, const std::string& path);
  static RawArray parse_idx(std::string_view bytes, const std::string& path);

  bool has_integer_type() const { return has_integer_type_; }
  const std::vector<Index>& get_shape() const { return shape_; }
  /// Reads `out.size()` rows of `column`, starting at `first_row`. Columns index the axes after the first, in C order.
  void read_column(Index column, Index first_row, std::span<double> out) const;

 private:
  using ReadFunction = void (*)(const char* source, Index stride_bytes, bool is_big_endian, std::span<double> out);

  /// `type` is a NumPy type string, such as <f8.
  RawArray(std::string_view type, std::vector<Index> shape, std::string_view data, const std::string& path);

  std::vector<Index> shape_;
  std::string_view data_;
  ReadFunction read_elements_ = nullptr;
  Index item_bytes_ = 0;
  bool has_integer_type_ = false;
  bool is_big_endian_ = false;
  bool is_fortran_order_ = false;
};

/// Returns the 128-byte .npy header of a row-major matrix.
std::string make_npy_header(Index row_count, Index column_count, Precision precision);

}  // namespace posterium::io
