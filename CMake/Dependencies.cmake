# The link dependencies of the library. The installed posterium-config.cmake includes this file too.
if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()
if(DEFINED ENV{PETSC_DIR})
  list(APPEND CMAKE_PREFIX_PATH "$ENV{PETSC_DIR}/$ENV{PETSC_ARCH}" "$ENV{PETSC_DIR}")
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX)
set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_search_module(PETSC REQUIRED IMPORTED_TARGET PETSc petsc)
pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(FFTW REQUIRED IMPORTED_TARGET fftw3)
find_library(FFTW_MPI_LIBRARY fftw3_mpi HINTS ${FFTW_LIBRARY_DIRS} REQUIRED)

# The BLAS is OpenBLAS unless BLA_VENDOR is set.
if(NOT DEFINED BLA_VENDOR)
  # Prefer the OpenMP build: Debian's default, the pthreads build, oversubscribes the cores in parallel regions.
  find_library(BLAS_openblas_LIBRARY openblas PATH_SUFFIXES openblas-openmp)
  if(BLAS_openblas_LIBRARY)
    set(BLA_VENDOR OpenBLAS)
  endif()
endif()
find_package(LAPACK REQUIRED)
# Debian's CMake package for ScaLAPACK is broken, so search for the library file.
find_library(SCALAPACK_LIBRARY NAMES scalapack-openmpi scalapack NAMES_PER_DIR REQUIRED)
