#include "posterium/linalg/band_matrix.hpp"

#include <cmath>

#include "posterium/linalg/dense.hpp"
#include "posterium/linalg/fortran.hpp"

namespace posterium::linalg {

bool BandMatrix::factorize() {
  int info = 0;
  dpbtrf_("L", FortranInt(get_order()), FortranInt(bandwidth_), get_lower_column(0).data(), FortranInt(storage_.rows()),
          &info, 1);
  return info == 0 && std::isfinite(compute_log_determinant());
}

Matrix BandMatrix::multiply(View x) const {
  Matrix y(x.rows(), x.cols());
  const double one = 1;
  for (Index k = 0; k < x.cols(); ++k) {
    dsbmv_("L", FortranInt(get_order()), FortranInt(bandwidth_), &one, get_lower_column(0).data(),
           FortranInt(storage_.rows()), x.col(k).data(), FortranInt(1), &one, y.col(k).data(), FortranInt(1), 1);
  }
  return y;
}

double BandMatrix::compute_log_determinant() const {
  return compute_cholesky_log_determinant(block({0, get_order()}, {0, get_order()}));
}

Matrix BandMatrix::solve(View b) const {
  Matrix x(b);
  int info = 0;
  dpbtrs_("L", FortranInt(get_order()), FortranInt(bandwidth_), FortranInt(x.cols()), get_lower_column(0).data(),
          FortranInt(storage_.rows()), x.data(), FortranInt(get_order()), &info, 1);
  return x;
}

BandMatrix BandMatrix::compute_selected_inverse(Index bandwidth) const {
  // For Z = A⁻¹, ZL = L⁻ᵀ is upper triangular, which determines column j of Z from the columns after it.
  BandMatrix z(get_order(), bandwidth);
  for (Index j = get_order() - 1; j >= 0; --j) {
    const double pivot = get_lower_column(j)[0];
    const std::span<const double> l = get_lower_column(j).subspan(1);
    const std::span<double> column = z.get_lower_column(j).subspan(1);
    gemm(-1 / pivot, z.block({j + 1, j + z.get_column_length(j)}, {j + 1, j + get_column_length(j)}), as_column(l), 0,
         as_mutable_column(column));
    z.get_lower_column(j)[0] = (1 / pivot - dot(l, column.first(l.size()))) / pivot;
    for (Index d = 1; d < z.get_column_length(j); ++d) z.storage_(z.bandwidth_ - d, j + d) = column[d - 1];
  }
  return z;
}

double compute_product_trace(const BandMatrix& a, const BandMatrix& b) {
  double sum = 0;
  for (Index j = 0; j < a.get_order(); ++j)
    sum += 2 * dot(a.get_lower_column(j), b.get_lower_column(j).first(a.get_lower_column(j).size())) -
           a.get_lower_column(j)[0] * b.get_lower_column(j)[0];
  return sum;
}

}  // namespace posterium::linalg
