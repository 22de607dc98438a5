#pragma once

#include "library/support.hpp"
#include "posterium/linalg/dense.hpp"
#include "posterium/linalg/linear_operator.hpp"

namespace posterium::tests {

/// Checks that a.apply(x) equals dense · x for several column counts. `local_range` is this rank's range of rows.
inline void expect_matches_dense(linalg::LinearOperator& a, View dense, Range local_range, double tolerance = 1e-12) {
  for (const Index column_count : {1, 3, 17}) {
    const Matrix x = sample_normal(dense.rows(), column_count, column_count);
    EXPECT_TRUE(
        is_close(gather_rows(a.apply(x.row_block(local_range))), linalg::multiply_matrices(dense, x), tolerance))
        << column_count << " columns";
  }
}

class DenseOperator final : public linalg::LinearOperator {
 public:
  explicit DenseOperator(View a) : local_rows_(get_local_rows(a)) {}
  Matrix apply(View x) override { return linalg::multiply_matrices(local_rows_, gather_rows(x)); }

 private:
  Matrix local_rows_;
};

}  // namespace posterium::tests
