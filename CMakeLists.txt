cmake_minimum_required(VERSION 4.4)
# FindHDF5 probes with the C compiler.
project(posterium VERSION 0.3.2 LANGUAGES C CXX)

option(POSTERIUM_TESTS "Build the tests" OFF)
option(POSTERIUM_BENCHMARKS "Build the benchmarks" OFF)
option(POSTERIUM_STRICT "Treat warnings as errors" OFF)

include(CMake/Settings.cmake)
include(CMake/Dependencies.cmake)
include(CMake/BuildDependencies.cmake)

add_subdirectory(src/posterium)
include(CMake/Cuda.cmake)
add_subdirectory(apps/posterium)
include(CMake/Install.cmake)
if(POSTERIUM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(POSTERIUM_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
