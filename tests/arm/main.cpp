// Usage: arm_tests [GOOGLETEST OPTION ...] HIGHWAY_TARGET
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <iostream>
#include <stdexcept>

#include "posterium/kernels/simd.hpp"
#include "posterium/linalg/dense.hpp"

// This program links no BLAS. linalg::small calls these two only above 256 columns.
namespace posterium::linalg {

bool factorize_cholesky(MutableView) { throw std::logic_error("cholesky needs BLAS"); }
void solve_triangular(Side, Operand, MutableView) { throw std::logic_error("solve_triangular needs BLAS"); }

}  // namespace posterium::linalg

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const std::string requested = argc == 2 ? argv[1] : "";
  for (int bit = 0; bit < 63; ++bit) {
    const std::int64_t target = std::int64_t{1} << bit;
    if (hwy::TargetName(target) == requested) hwy::SetSupportedTargetsForTest(target);
  }
  if (const std::string actual = posterium::kernels::simd::get_target_name(); actual != requested) {
    std::cerr << "Highway dispatches to " << actual << ", not to the requested target '" << requested << "'\n";
    return 1;
  }
  return RUN_ALL_TESTS();
}
