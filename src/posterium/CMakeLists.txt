# A layer is a directory, a namespace and a target.
function(posterium_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/backend/cuda/[^/]*$")  # A module: see CMake/Cuda.cmake.
  add_library(posterium_${name} STATIC ${sources})
  add_library(posterium::${name} ALIAS posterium_${name})
  target_include_directories(posterium_${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>" $<INSTALL_INTERFACE:include>)
  set_target_properties(posterium_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS posterium_${name} EXPORT posterium COMPONENT library)
  target_compile_features(posterium_${name} PUBLIC cxx_std_23)
  target_link_libraries(posterium_${name} ${ARGN})
endfunction()

posterium_layer(core PUBLIC fmt::fmt OpenMP::OpenMP_CXX)
posterium_layer(parallel PUBLIC posterium::core MPI::MPI_CXX)
posterium_layer(linalg PUBLIC posterium::parallel
                PRIVATE LAPACK::LAPACK "${SCALAPACK_LIBRARY}" PkgConfig::PETSC PkgConfig::HIGHWAY)
posterium_layer(spatial PUBLIC posterium::linalg PRIVATE PkgConfig::HIGHWAY)
posterium_layer(grid PUBLIC posterium::linalg PRIVATE "${FFTW_MPI_LIBRARY}" PkgConfig::FFTW)
posterium_layer(kernels PUBLIC posterium::linalg PRIVATE PkgConfig::HIGHWAY)
posterium_layer(backend PUBLIC posterium::kernels PRIVATE ${CMAKE_DL_LIBS})
# Programs that link the installed library find the CUDA module through their run path.
target_link_options(posterium_backend INTERFACE "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/lib/posterium>")
posterium_layer(io PUBLIC posterium::parallel nlohmann_json::nlohmann_json PRIVATE HDF5::HDF5 ZLIB::ZLIB)
target_include_directories(posterium_io SYSTEM PRIVATE "${FAST_FLOAT_INCLUDE_DIR}")
posterium_layer(stats PUBLIC posterium::io PRIVATE PkgConfig::HIGHWAY)
posterium_layer(gp PUBLIC posterium::backend posterium::grid posterium::spatial posterium::stats)
posterium_layer(nngp PUBLIC posterium::gp)
posterium_layer(nn PUBLIC posterium::stats PRIVATE PkgConfig::HIGHWAY)
posterium_layer(bnn PUBLIC posterium::nn)
posterium_layer(np PUBLIC posterium::nn posterium::kernels)

posterium_layer(report PUBLIC posterium::stats)

add_library(posterium_all INTERFACE)
add_library(posterium::posterium ALIAS posterium_all)
target_link_libraries(posterium_all INTERFACE posterium::nngp posterium::bnn posterium::np posterium::report)
set_target_properties(posterium_all PROPERTIES EXPORT_NAME posterium)
install(TARGETS posterium_all EXPORT posterium COMPONENT library)
