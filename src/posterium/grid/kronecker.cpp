#include <cmath>

#include "posterium/core/threads.hpp"
#include "posterium/grid/toeplitz.hpp"
#include "posterium/linalg/dense.hpp"

namespace posterium::grid {
namespace {

class KroneckerOperator final : public linalg::LinearOperator {
 public:
  explicit KroneckerOperator(std::vector<Matrix> factors) : factors_(std::move(factors)) {}

  // Each GEMM contracts the fastest axis and makes it the slowest, so the last one restores the original axis order.
  Matrix apply(View x) override {
    Matrix y(x);
    parallel_for(x.cols(), [&](Index j, int) {
      Vector permuted(x.rows());
      for (const Matrix& factor : factors_) {
        const Index fiber_count = x.rows() / factor.rows();
        linalg::gemm(1, linalg::transpose(View(y.col(j).data(), factor.rows(), fiber_count)), factor, 0,
                     {permuted.data(), fiber_count, factor.rows()});
        std::ranges::copy(permuted, y.col(j).begin());
      }
    });
    return y;
  }

 private:
  std::vector<Matrix> factors_;
};

}  // namespace

std::unique_ptr<linalg::LinearOperator> make_kronecker(const Shape& shape, const Vector& column) {
  // If `column` is separable, its fibers through the entry of largest magnitude are the first columns of the factors.
  const Index peak_index =
      std::ranges::max_element(column, {}, [](double value) { return std::abs(value); }) - column.begin();
  if (column[peak_index] == 0) return nullptr;
  std::vector<Matrix> factors;
  Vector product{1};
  for (const Index extent : shape) {
    const Index stride = std::ssize(product);
    const Index fiber_begin = peak_index - peak_index / stride % extent * stride;
    const double normalization = factors.empty() ? 1 : 1 / column[peak_index];
    Matrix& factor = factors.emplace_back(extent, extent);
    for (Index j = 0; j < extent; ++j) {
      for (Index i = 0; i < extent; ++i) factor(i, j) = normalization * column[fiber_begin + std::abs(i - j) * stride];
    }
    const Matrix outer_product = linalg::multiply_matrices(as_column(product), factor.row_block({0, 1}));
    product.assign(outer_product.flat().begin(), outer_product.flat().end());
  }
  const auto is_close = [&](double a, double b) { return std::abs(a - b) <= 1e-14 * std::abs(column[peak_index]); };
  return std::ranges::equal(product, column, is_close) ? std::make_unique<KroneckerOperator>(std::move(factors))
                                                       : nullptr;
}

}  // namespace posterium::grid
