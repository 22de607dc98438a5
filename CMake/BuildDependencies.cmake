find_package(CLI11 REQUIRED)
find_path(FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)
# At -O3, GCC 16 gives wrong products on Highway's emulated vectors, so the fallback target is the scalar one.
target_compile_definitions(PkgConfig::HIGHWAY INTERFACE HWY_BROKEN_EMU128=1)

if(POSTERIUM_TESTS)
  find_package(GTest REQUIRED)
  include(GoogleTest)
endif()
if(POSTERIUM_BENCHMARKS)
  find_package(benchmark REQUIRED)
endif()
