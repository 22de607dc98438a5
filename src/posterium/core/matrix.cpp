#include "posterium/core/matrix.hpp"

#include <sys/mman.h>

#include <cmath>
#include <new>
#include <utility>

#include "posterium/core/aligned.hpp"
#include "posterium/core/threads.hpp"

namespace posterium {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t alignment = sizeof(double);  // Padding would hide buffer overruns.
#else
constexpr std::size_t alignment = cache_line_bytes;
#endif

/// Calls madvise on the huge pages that lie entirely within [address, address + byte_count). Failure is harmless.
void advise_huge_pages(void* address, std::size_t byte_count, int advice) {
  constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
  if (byte_count >= 2 * huge_page_bytes &&
      std::align(huge_page_bytes, huge_page_bytes, address, byte_count) != nullptr) {
    madvise(address, byte_count - byte_count % huge_page_bytes, advice);
  }
}

}  // namespace

Matrix::Matrix(Index rows, Index cols) : rows_(rows), cols_(cols) {
  Index entry_count = 0;
  if (__builtin_mul_overflow(rows, cols, &entry_count)) throw std::bad_alloc();
  // Only calloc provides zeros without writing them, so over-allocate and align manually.
  const std::size_t padded_count = std::max<Index>(entry_count, 1) + alignment / sizeof(double) - 1;
  allocation_.reset(static_cast<double*>(std::calloc(padded_count, sizeof(double))));
  if (!allocation_) throw std::bad_alloc();
  void* start = allocation_.get();
  std::size_t allocated_bytes = padded_count * sizeof(double);
  data_ = static_cast<double*>(std::align(alignment, sizeof(double), start, allocated_bytes));
  advise_huge_pages(data(), entry_count * sizeof(double), MADV_HUGEPAGE);  // Saves page faults and TLB misses.
}

Matrix::Matrix(View source) : Matrix(source.rows(), source.cols()) { copy(source, *this); }

void Matrix::swap(Matrix& other) noexcept {
  std::swap(allocation_, other.allocation_);
  std::swap(data_, other.data_);
  std::swap(rows_, other.rows_);
  std::swap(cols_, other.cols_);
}

void fill(MutableView target, double value) {
  for (Index j = 0; j < target.cols(); ++j) std::ranges::fill(target.col(j), value);
}

void copy(View source, MutableView target) {
  for (Index j = 0; j < source.cols(); ++j) std::copy_n(source.col(j).data(), source.rows(), target.col(j).data());
}

void copy_and_release(MutableView source, MutableView target) {
  const std::vector<Range> row_chunks = split_into_chunks({0, source.rows()}, 1 << 22);
  const Index segment_count = std::ssize(row_chunks) * source.cols();
  parallel_for_chunks(segment_count, ceil_div(1 << 16, source.rows() + 1), [&](Range chunk, int) {
    for (Index k = chunk.begin; k < chunk.end; ++k) {
      const Range rows = row_chunks[k / source.cols()];
      const std::span<double> segment = source.row_block(rows).col(k % source.cols());
      std::ranges::copy(segment, target.row_block(rows).col(k % source.cols()).begin());
      advise_huge_pages(segment.data(), segment.size_bytes(), MADV_DONTNEED);
    }
  });
}

void copy_transposed(View source, MutableView target) {
  constexpr Index strip_width = 8;  // One cache line of the target at a time.
  for (Index strip_begin = 0; strip_begin < source.cols(); strip_begin += strip_width) {
    const Index strip_end = std::min(strip_begin + strip_width, source.cols());
    for (Index i = 0; i < source.rows(); ++i) {
      for (Index j = strip_begin; j < strip_end; ++j) target(j, i) = source(i, j);
    }
  }
}

void add_scaled(double factor, View source, MutableView target) {
  for (Index j = 0; j < source.cols(); ++j) {
    for (Index i = 0; i < source.rows(); ++i) target(i, j) += factor * source(i, j);
  }
}

void add_row_scaled(std::span<const double> factors, View source, MutableView target) {
  for (Index j = 0; j < source.cols(); ++j) {
    for (Index i = 0; i < source.rows(); ++i) target(i, j) += factors[i] * source(i, j);
  }
}

void scale(MutableView target, double factor) {
  for (Index j = 0; j < target.cols(); ++j) {
    for (double& value : target.col(j)) value *= factor;
  }
}

void symmetrize_from_lower(MutableView square) {
  for (Index j = 1; j < square.cols(); ++j) {
    for (Index i = 0; i < j; ++i) square(i, j) = square(j, i);
  }
}

// 0 · ∞ and 0 · NaN are NaN, which propagates through the sum.
bool is_all_finite(View values) {
  double sum = 0;
  for (Index j = 0; j < values.cols(); ++j) {
    const double* column = values.col(j).data();
#pragma omp simd reduction(+ : sum)
    for (Index i = 0; i < values.rows(); ++i) sum += 0 * column[i];
  }
  return sum == 0;
}

Matrix sum_matrices(std::vector<Matrix> terms) {
  for (std::size_t i = 1; i < terms.size(); ++i) add_scaled(1, terms[i], terms[0]);
  return std::move(terms[0]);
}

Matrix make_identity(Index order) {
  Matrix result(order, order);
  for (Index i = 0; i < order; ++i) result(i, i) = 1;
  return result;
}

Matrix make_transposed(View source) {
  Matrix result(source.cols(), source.rows());
  copy_transposed(source, result);
  return result;
}

void gather_rows(View source, std::span<const Index> rows, MutableView target) {
  for (Index j = 0; j < source.cols(); ++j) {
    for (Index i = 0; i < std::ssize(rows); ++i) target(i, j) = source(rows[i], j);
  }
}

void scatter_rows(View source, std::span<const Index> rows, MutableView target) {
  for (Index j = 0; j < source.cols(); ++j) {
    for (Index i = 0; i < std::ssize(rows); ++i) target(rows[i], j) = source(i, j);
  }
}

Matrix take_rows(View source, std::span<const Index> rows) {
  Matrix result(std::ssize(rows), source.cols());
  gather_rows(source, rows, result);
  return result;
}

Matrix take_cols(View source, std::span<const Index> cols) {
  Matrix result(source.rows(), std::ssize(cols));
  for (Index j = 0; j < result.cols(); ++j) std::ranges::copy(source.col(cols[j]), result.col(j).begin());
  return result;
}

Matrix concatenate_columns(View left, View right) {
  Matrix result(left.rows(), left.cols() + right.cols());
  copy(left, result);
  copy(right, result.col_block({left.cols(), result.cols()}));
  return result;
}

Matrix concatenate_rows(View top, View bottom) {
  Matrix result(top.rows() + bottom.rows(), top.cols());
  copy(top, result);
  copy(bottom, result.row_block({top.rows(), result.rows()}));
  return result;
}

}  // namespace posterium
