#pragma once

#include "posterium/linalg/block_cyclic.hpp"

/// The operations of block_cholesky.hpp for matrices that ScaLAPACK cannot address, as right-looking block algorithms:
/// the trailing updates are local to the back end, and only panels cross MPI. Every function is collective.
namespace posterium::linalg::panel_cholesky {

[[nodiscard]] bool factorize(DistributedMatrix& a);
Matrix solve_lower(Op op, const DistributedMatrix& l, View b);
void whiten_rows(const DistributedMatrix& l, DistributedMatrix& b);
void subtract_gram(const DistributedMatrix& b, DistributedMatrix& c);

}  // namespace posterium::linalg::panel_cholesky
