#pragma once

#include <concepts>
#include <span>

#include "posterium/core/range.hpp"

// Device code includes this header and range.hpp, so both are limited to C++20. Their constexpr functions are callable
// on the device.
namespace posterium {

/// A non-owning view of a column-major matrix. Entry (i, j) is `data[i + j * stride]`, and `stride` defaults to `rows`.
template <class T>
class MatrixSpan {
 public:
  MatrixSpan() = default;
  constexpr MatrixSpan(T* data, Index rows, Index cols, Index stride)
      : data_(data), rows_(rows), cols_(cols), stride_(stride) {}
  constexpr MatrixSpan(T* data, Index rows, Index cols) : MatrixSpan(data, rows, cols, rows) {}
  template <class U>
    requires std::same_as<const U, T>
  constexpr MatrixSpan(const MatrixSpan<U>& other)
      : MatrixSpan(other.data(), other.rows(), other.cols(), other.stride()) {}

  constexpr T* data() const { return data_; }
  constexpr Index rows() const { return rows_; }
  constexpr Index cols() const { return cols_; }
  constexpr Index stride() const { return stride_; }
  constexpr bool empty() const { return rows_ == 0 || cols_ == 0; }

  constexpr T& operator()(Index i, Index j) const { return data_[i + j * stride_]; }
  std::span<T> col(Index j) const { return {data_ + j * stride_, static_cast<std::size_t>(rows_)}; }
  MatrixSpan block(Range rows, Range cols) const {
    return {data_ + rows.begin + cols.begin * stride_, rows.size(), cols.size(), stride_};
  }
  MatrixSpan row_block(Range rows) const { return block(rows, {0, cols_}); }
  MatrixSpan col_block(Range cols) const { return block({0, rows_}, cols); }

 private:
  T* data_ = nullptr;
  Index rows_ = 0;
  Index cols_ = 0;
  Index stride_ = 0;
};

using View = MatrixSpan<const double>;
using MutableView = MatrixSpan<double>;

}  // namespace posterium
