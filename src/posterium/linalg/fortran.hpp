#pragma once

#include <mpi.h>

#include <cstddef>
#include <stdexcept>
#include <utility>

#include "posterium/core/range.hpp"

namespace posterium::linalg {

/// A Fortran integer argument: range-checked, and passed by address.
class FortranInt {
 public:
  FortranInt(Index value) : value_(static_cast<int>(value)) {
    if (!std::in_range<int>(value)) throw std::length_error("a dimension exceeds LAPACK's 32-bit integer range");
  }
  operator const int*() const { return &value_; }

 private:
  int value_;
};

// Every vendor's library provides the Fortran interface. Each string argument adds a trailing length argument.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
using Flag = const char*;
using Length = std::size_t;
using Count = const int*;
using Reals = const double*;

double ddot_(Count n, Reals x, Count incx, Reals y, Count incy);
void dgemv_(Flag trans, Count m, Count n, Reals alpha, Reals a, Count lda, Reals x, Count incx, Reals beta, double* y,
            Count incy, Length);
void dgemm_(Flag transa, Flag transb, Count m, Count n, Count k, Reals alpha, Reals a, Count lda, Reals b, Count ldb,
            Reals beta, double* c, Count ldc, Length, Length);
void sgemm_(Flag transa, Flag transb, Count m, Count n, Count k, const float* alpha, const float* a, Count lda,
            const float* b, Count ldb, const float* beta, float* c, Count ldc, Length, Length);
void dsyrk_(Flag uplo, Flag trans, Count n, Count k, Reals alpha, Reals a, Count lda, Reals beta, double* c, Count ldc,
            Length, Length);
void dtrsm_(Flag side, Flag uplo, Flag trans, Flag diag, Count m, Count n, Reals alpha, Reals a, Count lda, double* b,
            Count ldb, Length, Length, Length, Length);
void dtrmm_(Flag side, Flag uplo, Flag trans, Flag diag, Count m, Count n, Reals alpha, Reals a, Count lda, double* b,
            Count ldb, Length, Length, Length, Length);
void dpotrf_(Flag uplo, Count n, double* a, Count lda, int* info, Length);
void dsbmv_(Flag uplo, Count n, Count k, Reals alpha, Reals a, Count lda, Reals x, Count incx, Reals beta, double* y,
            Count incy, Length);
void dpbtrf_(Flag uplo, Count n, Count k, double* a, Count lda, int* info, Length);
void dpbtrs_(Flag uplo, Count n, Count k, Count nrhs, Reals a, Count lda, double* b, Count ldb, int* info, Length);
void dpstrf_(Flag uplo, Count n, double* a, Count lda, int* pivots, int* rank, Reals tolerance, double* work, int* info,
             Length);
void dtrtri_(Flag uplo, Flag diag, Count n, double* a, Count lda, int* info, Length, Length);
void dlauum_(Flag uplo, Count n, double* a, Count lda, int* info, Length);
void dsyevd_(Flag jobz, Flag uplo, Count n, double* a, Count lda, double* w, double* work, Count lwork, int* iwork,
             Count liwork, int* info, Length, Length);

int Csys2blacs_handle(MPI_Comm comm);
void Cfree_blacs_system_handle(int handle);
void Cblacs_gridinit(int* context, Flag order, int rows, int cols);
void Cblacs_gridexit(int context);

void pdpotrf_(Flag uplo, Count n, double* a, Count ia, Count ja, Count desca, int* info, Length);
// The PBLAS are written in C and take no lengths.
void pdtrsm_(Flag side, Flag uplo, Flag trans, Flag diag, Count m, Count n, Reals alpha, Reals a, Count ia, Count ja,
             Count desca, double* b, Count ib, Count jb, Count descb);
void pdsyrk_(Flag uplo, Flag trans, Count n, Count k, Reals alpha, Reals a, Count ia, Count ja, Count desca, Reals beta,
             double* c, Count ic, Count jc, Count descc);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace posterium::linalg
