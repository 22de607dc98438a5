#pragma once

#include <functional>
#include <memory>

#include "posterium/core/threads.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::linalg {

/// The memory and the dense linear algebra of one processor. No call is collective.
///
/// A view refers to the back end's memory unless its parameter is named `host`. Only the back end may dereference such
/// a view. The BLAS and LAPACK operations have the contracts of their namesakes in dense.hpp.
class DenseBackend {
 public:
  virtual ~DenseBackend() = default;

  /// Whether the back end's memory is host memory, which MPI and ScaLAPACK can address.
  virtual bool is_host() const = 0;
  /// The block length of a block-cyclic matrix at which GEMM reaches its full rate; a power of two, at least 64.
  virtual Index get_max_block_length() const = 0;
  /// Calls `task` for each index in [0, task_count). Tasks write disjoint outputs, and may run concurrently.
  virtual void run_tasks(Index task_count, const std::function<void(Index)>& task, Schedule schedule) = 0;

  /// Returns `count` zeros. Throws `std::bad_alloc` or `Error` if they do not fit.
  virtual std::shared_ptr<double> allocate(Index count) = 0;
  virtual void upload(View host, MutableView target) = 0;
  virtual void download(View source, MutableView host) = 0;
  /// target = source, which may be transposed.
  virtual void copy(Operand source, MutableView target) = 0;
  virtual void scale(MutableView target, double factor) = 0;
  /// Adds the sum of squares of each row of `a` to the corresponding entry of `host`.
  virtual void add_squared_row_norms(View a, std::span<double> host) = 0;

  virtual void gemm(double alpha, Operand a, Operand b, double beta, MutableView c) = 0;
  virtual void syrk(double alpha, Operand a, double beta, MutableView c) = 0;
  virtual void solve_triangular(Side side, Operand l, MutableView b) = 0;
  virtual void multiply_triangular(Side side, Operand l, MutableView b) = 0;
  [[nodiscard]] virtual bool factorize_cholesky(MutableView a) = 0;
  virtual void invert_triangular(MutableView l) = 0;
  virtual void compute_triangular_gram(MutableView l) = 0;

  /// A host copy of `source`.
  Matrix copy_to_host(View source);
  /// A host copy of the diagonal of the square matrix `a`.
  Vector get_diagonal(View a);
  /// Adds `host` to the diagonal of the square matrix `a`.
  void add_to_diagonal(std::span<const double> host, MutableView a);
};

/// The back end of BLAS, LAPACK and OpenMP threads. It has no state.
DenseBackend& get_host_backend();

/// A contiguous column-major matrix in the memory of a back end. Copies share their storage.
class BackendMatrix {
 public:
  BackendMatrix() = default;
  /// A matrix of zeros.
  BackendMatrix(DenseBackend& backend, Index rows, Index cols);
  /// A copy of `host`.
  BackendMatrix(DenseBackend& backend, View host);

  MutableView view() const { return view_; }

 private:
  std::shared_ptr<double> storage_;
  MutableView view_;
};

}  // namespace posterium::linalg
