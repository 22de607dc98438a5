# The dependencies of the build and the tests. scripts/test and scripts/demo create this environment if apt cannot
# provide them.
name: posterium
channels: [conda-forge, nodefaults]
dependencies:
  - gcc>=16
  - gxx>=16
  - binutils
  - cmake>=4.4
  - make
  - pkg-config
  - openmpi
  - scalapack
  - openblas=*=openmp*
  - petsc=*=real*
  - hdf5=*=mpi_openmpi*
  - fftw=*=mpi_openmpi*
  - libhwy
  - cli11
  - fmt
  - nlohmann_json
  - fast_float
  - zlib
  - gtest
  - gmock
  - benchmark
