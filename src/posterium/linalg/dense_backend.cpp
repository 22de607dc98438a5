#include "posterium/linalg/dense_backend.hpp"

namespace posterium::linalg {
namespace {

class HostBackend final : public DenseBackend {
 public:
  bool is_host() const override { return true; }
  Index get_max_block_length() const override { return 256; }
  void run_tasks(Index task_count, const std::function<void(Index)>& task, Schedule schedule) override {
    parallel_for(task_count, [&](Index index, int) { task(index); }, schedule);
  }

  std::shared_ptr<double> allocate(Index count) override {
    const auto owner = std::make_shared<Matrix>(count, 1);
    return {owner, owner->data()};
  }
  void upload(View host, MutableView target) override { posterium::copy(host, target); }
  void download(View source, MutableView host) override { posterium::copy(source, host); }
  void copy(Operand source, MutableView target) override {
    if (source.op == Op::no_transpose) {
      posterium::copy(source.view, target);
    } else {
      copy_transposed(source.view, target);
    }
  }
  void scale(MutableView target, double factor) override { posterium::scale(target, factor); }
  void add_squared_row_norms(View a, std::span<double> host) override {
    for (Index j = 0; j < a.cols(); ++j) {
      for (Index i = 0; i < a.rows(); ++i) host[i] += a(i, j) * a(i, j);
    }
  }

  void gemm(double alpha, Operand a, Operand b, double beta, MutableView c) override {
    linalg::gemm(alpha, a, b, beta, c);
  }
  void syrk(double alpha, Operand a, double beta, MutableView c) override { linalg::syrk(alpha, a, beta, c); }
  void solve_triangular(Side side, Operand l, MutableView b) override { linalg::solve_triangular(side, l, b); }
  void multiply_triangular(Side side, Operand l, MutableView b) override { linalg::multiply_triangular(side, l, b); }
  bool factorize_cholesky(MutableView a) override { return linalg::factorize_cholesky(a); }
  void invert_triangular(MutableView l) override { linalg::invert_triangular(l); }
  void compute_triangular_gram(MutableView l) override { linalg::compute_triangular_gram(l); }
};

/// The diagonal of a square matrix, as one row.
template <class T>
MatrixSpan<T> view_diagonal(MatrixSpan<T> a) {
  return {a.data(), 1, a.cols(), a.stride() + 1};
}

}  // namespace

Matrix DenseBackend::copy_to_host(View source) {
  Matrix host(source.rows(), source.cols());
  download(source, host);
  return host;
}

Vector DenseBackend::get_diagonal(View a) {
  Vector diagonal(a.cols());
  download(view_diagonal(a), {diagonal.data(), 1, a.cols()});
  return diagonal;
}

void DenseBackend::add_to_diagonal(std::span<const double> host, MutableView a) {
  Vector diagonal = get_diagonal(a);
  add_scaled(1, as_column(host), as_mutable_column(diagonal));
  upload({diagonal.data(), 1, a.cols()}, view_diagonal(a));
}

DenseBackend& get_host_backend() {
  static HostBackend backend;
  return backend;
}

BackendMatrix::BackendMatrix(DenseBackend& backend, Index rows, Index cols)
    : storage_(backend.allocate(rows * cols)), view_(storage_.get(), rows, cols) {}

BackendMatrix::BackendMatrix(DenseBackend& backend, View host) : BackendMatrix(backend, host.rows(), host.cols()) {
  backend.upload(host, view_);
}

}  // namespace posterium::linalg
