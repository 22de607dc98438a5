# The CUDA back end is a module that the library loads on demand, so that one build serves machines with and without
# a GPU. Without a CUDA toolkit, only the module is left out.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12.8)
endif()
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No working CUDA toolkit of version 12.8 or later: building without the GPU module")
  return()
endif()

# Machine code for each architecture, as a driver that is older than the toolkit cannot compile its PTX.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100 CACHE STRING "The GPU architectures to compile for")
enable_language(CUDA)

# nvcc's host compiler may be older than GCC 16, so it compiles one C++20 file, and GCC links.
add_library(posterium_cuda_kernels OBJECT src/posterium/backend/cuda/launch.cu)
target_include_directories(posterium_cuda_kernels PRIVATE src)
set_target_properties(posterium_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_COMPILER_LAUNCHER "${CCACHE}"
                                                        COMPILE_OPTIONS "--expt-relaxed-constexpr;--Werror=cross-execution-space-call")

add_library(posterium_cuda MODULE src/posterium/backend/cuda/cuda_runtime.cpp)
target_link_libraries(posterium_cuda PRIVATE posterium_cuda_kernels posterium::linalg CUDA::cudart_static CUDA::cublas
                                             CUDA::cusolver)
target_link_options(posterium_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
set_target_properties(posterium_cuda PROPERTIES LINKER_LANGUAGE CXX CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY None
                                                LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/posterium")
install(TARGETS posterium_cuda LIBRARY DESTINATION lib/posterium COMPONENT program)
