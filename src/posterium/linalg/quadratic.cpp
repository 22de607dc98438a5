#include "posterium/linalg/quadratic.hpp"

#include <petsctao.h>

#include <cmath>

#include "posterium/linalg/dense.hpp"
#include "posterium/linalg/petsc.hpp"

namespace posterium::linalg {
namespace {

using petsc::check_status;

/// A PETSc vector that uses the storage of `values`.
struct BorrowedVec : petsc::UniqueHandle<Vec, VecDestroy> {
  explicit BorrowedVec(Vector& values) {
    check_status(VecCreateSeqWithArray(petsc::get_communicator(), 1, static_cast<PetscInt>(values.size()),
                                       values.data(), get_address()));
  }
};

struct QuadraticTerms {
  Mat h;
  Vec g;
};

PetscErrorCode evaluate_quadratic(Tao, Vec x, double* value, Vec gradient, void* context) {
  auto [h, g] = *static_cast<QuadraticTerms*>(context);
  double linear_term = 0;
  PetscCall(MatMultAdd(h, x, g, gradient));
  PetscCall(VecDot(g, x, &linear_term));
  PetscCall(VecDot(gradient, x, value));
  *value = (*value + linear_term) / 2;
  return {};
}

}  // namespace

double QuadraticModel::compute_change(std::span<const double> x) const {
  return dot(gradient, x) + dot(x, multiply_matrices(curvature, as_column(x)).flat()) / 2;
}

Vector QuadraticModel::minimize_in_box(Vector lower_bounds, Vector upper_bounds) const {
  // Scaling H to a unit diagonal makes one tolerance suit every coordinate.
  const Index n = std::ssize(gradient);
  Vector scales(n);
  Vector scaled_gradient(n);
  Matrix scaled_curvature(n, n);
  for (Index i = 0; i < n; ++i) scales[i] = std::sqrt(curvature(i, i));
  for (Index i = 0; i < n; ++i) {
    scaled_gradient[i] = gradient[i] / scales[i];
    lower_bounds[i] *= scales[i];
    upper_bounds[i] *= scales[i];
    for (Index j = 0; j < n; ++j) scaled_curvature(j, i) = i == j ? 1 + 1e-10 : curvature(j, i) / scales[i] / scales[j];
  }

  Vector x(n);
  {
    const petsc::Environment environment;
    const BorrowedVec solution(x);
    const BorrowedVec lower_vec(lower_bounds);
    const BorrowedVec upper_vec(upper_bounds);
    const BorrowedVec g(scaled_gradient);
    petsc::UniqueHandle<Mat, MatDestroy> h;
    check_status(MatCreateSeqDense(petsc::get_communicator(), static_cast<PetscInt>(n), static_cast<PetscInt>(n),
                                   scaled_curvature.data(), h.get_address()));
    QuadraticTerms terms{h, g};
    petsc::UniqueHandle<Tao, TaoDestroy> tao;
    check_status(TaoCreate(petsc::get_communicator(), tao.get_address()));
    check_status(TaoSetType(tao, TAOBQPIP));
    check_status(TaoSetSolution(tao, solution));
    check_status(TaoSetVariableBounds(tao, lower_vec, upper_vec));
    check_status(TaoSetObjectiveAndGradient(tao, nullptr, evaluate_quadratic, &terms));
    check_status(TaoSetHessian(tao, h, h, [](Tao, Vec, Mat, Mat, void*) { return PetscErrorCode{}; }, nullptr));
    check_status(TaoSetTolerances(tao, 1e-7, 0, 0));
    KSP linear_solver = nullptr;
    PC preconditioner = nullptr;
    check_status(TaoGetKSP(tao, &linear_solver));
    check_status(KSPGetPC(linear_solver, &preconditioner));
    check_status(KSPSetType(linear_solver, KSPPREONLY));
    check_status(PCSetType(preconditioner, PCCHOLESKY));
    // The interior-point method breaks down if the box or the gradient is nearly zero. Fall back to a gradient step of
    // length 1/n, which cannot increase q because the trace of the scaled H is n.
    const PetscErrorCode status = TaoSolve(tao);
    for (Index i = 0; i < n && status != 0; ++i) x[i] = -scaled_gradient[i] / static_cast<double>(n);
  }
  for (Index i = 0; i < n; ++i) x[i] = std::clamp(x[i], lower_bounds[i], upper_bounds[i]) / scales[i];
  return x;
}

}  // namespace posterium::linalg
