#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

#include "posterium/core/view.hpp"

namespace posterium {

// All functions in this header are rank-local. They check neither indices nor shapes.

using Vector = std::vector<double>;

/// The floating-point format of stored values.
enum class Precision { float32, float64 };
constexpr Index get_element_bytes(Precision precision) { return precision == Precision::float32 ? 4 : 8; }

/// Views `values` as a matrix with one column, without copying.
inline View as_column(std::span<const double> values) { return {values.data(), std::ssize(values), 1}; }
inline MutableView as_mutable_column(std::span<double> values) { return {values.data(), std::ssize(values), 1}; }

/// A contiguous column-major matrix that owns its entries and is aligned to a cache line. A memory page becomes
/// resident only when it is written. Views and spans of a matrix are valid until it is assigned to or destroyed.
class Matrix {
 public:
  /// A 0 × 0 matrix.
  Matrix() = default;
  /// A `rows` × `cols` matrix of zeros. Throws `std::bad_alloc` if it cannot be allocated.
  Matrix(Index rows, Index cols);
  /// A contiguous copy of `source`.
  explicit Matrix(View source);
  Matrix(const Matrix& other) : Matrix(View(other)) {}
  Matrix(Matrix&& other) noexcept { swap(other); }
  Matrix& operator=(Matrix other) noexcept {
    swap(other);
    return *this;
  }
  ~Matrix() = default;

  operator View() const { return view(); }
  operator MutableView() { return view(); }
  View view() const { return {data(), rows_, cols_}; }
  MutableView view() { return {data(), rows_, cols_}; }

  const double* data() const { return data_; }
  double* data() { return data_; }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  Index size() const { return rows_ * cols_; }
  /// All entries, in column-major order.
  std::span<const double> flat() const { return {data(), static_cast<std::size_t>(size())}; }
  std::span<double> flat() { return {data(), static_cast<std::size_t>(size())}; }

  /// The entry in row `i` and column `j`. Indices start at 0.
  double operator()(Index i, Index j) const { return view()(i, j); }
  double& operator()(Index i, Index j) { return view()(i, j); }
  std::span<const double> col(Index j) const { return view().col(j); }
  std::span<double> col(Index j) { return view().col(j); }
  /// Views of the submatrix in the half-open ranges `rows` and `cols`.
  View block(Range rows, Range cols) const { return view().block(rows, cols); }
  MutableView block(Range rows, Range cols) { return view().block(rows, cols); }
  View row_block(Range rows) const { return view().row_block(rows); }
  MutableView row_block(Range rows) { return view().row_block(rows); }
  View col_block(Range cols) const { return view().col_block(cols); }
  MutableView col_block(Range cols) { return view().col_block(cols); }

 private:
  struct FreeDeleter {
    void operator()(double* pointer) const { std::free(pointer); }
  };
  void swap(Matrix& other) noexcept;

  std::unique_ptr<double, FreeDeleter> allocation_;
  double* data_ = nullptr;
  Index rows_ = 0;
  Index cols_ = 0;
};

/// Sets every entry of `target` to `value`.
void fill(MutableView target, double value);
/// Copies `source` to the top left corner of `target`, which must be at least as large.
void copy(View source, MutableView target);
/// Like `copy`, but returns the pages of `source` to the operating system as they are copied, so peak memory stays near
/// the size of one matrix. The entries of `source` become unspecified.
void copy_and_release(MutableView source, MutableView target);
/// target = sourceᵀ
void copy_transposed(View source, MutableView target);
/// target += factor · source
void add_scaled(double factor, View source, MutableView target);
/// target += diag(factors) · source
void add_row_scaled(std::span<const double> factors, View source, MutableView target);
/// target *= factor
void scale(MutableView target, double factor);
/// Copies the lower triangle of the square matrix `square` to its upper triangle.
void symmetrize_from_lower(MutableView square);

/// Whether no entry of `values` is infinite or NaN.
bool is_all_finite(View values);

/// The sum of `terms`, which holds one or more matrices of the same shape.
Matrix sum_matrices(std::vector<Matrix> terms);
/// The `order` × `order` identity matrix.
Matrix make_identity(Index order);
/// A copy of sourceᵀ.
Matrix make_transposed(View source);
/// Copies row `rows[i]` of `source` to row i of `target`.
void gather_rows(View source, std::span<const Index> rows, MutableView target);
/// Copies row i of `source` to row `rows[i]` of `target`.
void scatter_rows(View source, std::span<const Index> rows, MutableView target);
/// A copy of the listed `rows` or `cols` of `source`, in the order of the list. Indices may repeat.
Matrix take_rows(View source, std::span<const Index> rows);
Matrix take_cols(View source, std::span<const Index> cols);
/// [left right], for matrices with the same row count.
Matrix concatenate_columns(View left, View right);
/// [top; bottom], for matrices with the same column count.
Matrix concatenate_rows(View top, View bottom);

}  // namespace posterium
