# Many ranks on one machine. None of this belongs in a job script.
set(one_machine
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi,uct
    OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_odls_base_sigkill_timeout=0 OMP_WAIT_POLICY=passive)

function(posterium_tests name)
  file(GLOB sources CONFIGURE_DEPENDS "${name}/*.cpp")
  list(FILTER sources EXCLUDE REGEX "/library/support\\.cpp$")
  add_executable(${name}_tests ${sources})
  target_include_directories(${name}_tests PRIVATE .)
  target_compile_definitions(${name}_tests PRIVATE REFERENCE_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/reference")
  target_link_libraries(${name}_tests PRIVATE posterium::posterium GTest::gmock ${ARGN})
endfunction()

# `main` and the helpers of the tests that run on every rank.
add_library(test_support OBJECT library/support.cpp)
target_include_directories(test_support PRIVATE .)
target_link_libraries(test_support PRIVATE posterium::posterium GTest::gmock PkgConfig::HIGHWAY)

posterium_tests(library test_support PkgConfig::HIGHWAY ZLIB::ZLIB HDF5::HDF5)
foreach(ranks 1 2 3 4 7)
  set(threads 1)
  if(ranks LESS 3)
    math(EXPR threads "4 - ${ranks}")
  endif()
  add_test(NAME library_on_${ranks}_ranks COMMAND "${MPIEXEC_EXECUTABLE}" -n ${ranks} $<TARGET_FILE:library_tests>)
  set_tests_properties(library_on_${ranks}_ranks PROPERTIES
                       ENVIRONMENT "${one_machine};OMP_NUM_THREADS=${threads}" PROCESSORS ${ranks} TIMEOUT 900)
endforeach()

# The other Highway targets, in descending order of preference. Those that the machine lacks are skipped.
foreach(index RANGE 1 6)
  add_test(NAME library_on_simd_${index} COMMAND library_tests --simd ${index})
  set_tests_properties(library_on_simd_${index} PROPERTIES
                       ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" SKIP_RETURN_CODE 77 TIMEOUT 1800)
endforeach()

# The same contract tests run on a module that emulates a device on the host, and on a GPU if there is one.
add_library(host_device MODULE device/module/host_runtime.cpp)
target_link_libraries(host_device PRIVATE posterium::linalg)
posterium_tests(device test_support)
add_dependencies(device_tests host_device)
set_property(TARGET device_tests APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/posterium")
foreach(ranks 1 2 4)
  add_test(NAME emulated_device_on_${ranks}_ranks COMMAND "${MPIEXEC_EXECUTABLE}" -n ${ranks} $<TARGET_FILE:device_tests>)
  set_tests_properties(emulated_device_on_${ranks}_ranks PROPERTIES PROCESSORS ${ranks} TIMEOUT 900 ENVIRONMENT
                       "${one_machine};OMP_NUM_THREADS=1;POSTERIUM_CUDA_MODULE=$<TARGET_FILE:host_device>"
                       FAIL_REGULAR_EXPRESSION "no usable GPU")
  add_test(NAME gpu_on_${ranks}_ranks COMMAND "${MPIEXEC_EXECUTABLE}" -n ${ranks} $<TARGET_FILE:device_tests>)
  set_tests_properties(gpu_on_${ranks}_ranks PROPERTIES PROCESSORS ${ranks} TIMEOUT 900
                       ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" SKIP_REGULAR_EXPRESSION "no usable GPU")
endforeach()

# A host program of its own, as it controls MPI and PETSc.
posterium_tests(host PkgConfig::PETSC)
foreach(ranks 1 4)
  add_test(NAME host_on_${ranks}_ranks COMMAND "${MPIEXEC_EXECUTABLE}" -n ${ranks} $<TARGET_FILE:host_tests>)
  set_tests_properties(host_on_${ranks}_ranks PROPERTIES
                       ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" PROCESSORS ${ranks} TIMEOUT 300)
endforeach()

add_test(NAME json_keys COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/json_keys.py" $<TARGET_FILE:posterium>)
set_tests_properties(json_keys PROPERTIES ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" TIMEOUT 900)

posterium_tests(cli GTest::gtest_main)
add_dependencies(cli_tests posterium host_device)
target_compile_definitions(cli_tests PRIVATE HOST_DEVICE_MODULE="$<TARGET_FILE:host_device>")
target_compile_definitions(cli_tests PRIVATE PROGRAM="$<TARGET_FILE:posterium>" LAUNCHER="${MPIEXEC_EXECUTABLE}")
gtest_add_tests(TARGET cli_tests TEST_LIST cli_test_names)
set_tests_properties(${cli_test_names} PROPERTIES
                     ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]" TIMEOUT 900)

add_test(NAME slurm_templates COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/slurm/cluster" "${CMAKE_CURRENT_SOURCE_DIR}/slurm/templates"
                                      "${CMAKE_COMMAND}" "${PROJECT_BINARY_DIR}")
set_tests_properties(slurm_templates PROPERTIES ENVIRONMENT "${one_machine}" SKIP_RETURN_CODE 77 TIMEOUT 900)

# scripts/fuzz links and runs it; here it is only kept compiling.
add_library(fuzz_parsers OBJECT fuzz/parsers.cpp)
target_link_libraries(fuzz_parsers PRIVATE posterium::posterium)

add_test(NAME installed_library COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/installed-library" "${CMAKE_COMMAND}" "${PROJECT_BINARY_DIR}"
                                        "${MPIEXEC_EXECUTABLE}")
set_tests_properties(installed_library PROPERTIES ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" TIMEOUT 900)
add_test(NAME documentation COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/documentation" $<TARGET_FILE_DIR:posterium>)
set_tests_properties(documentation PROPERTIES ENVIRONMENT "${one_machine};OMP_NUM_THREADS=1" TIMEOUT 900)

# For the linter, which needs their flags.
file(GLOB arm_sources CONFIGURE_DEPENDS arm/*.cpp)
add_library(arm_test_sources OBJECT EXCLUDE_FROM_ALL ${arm_sources})
target_include_directories(arm_test_sources PRIVATE .)
target_link_libraries(arm_test_sources PRIVATE posterium::posterium GTest::gtest PkgConfig::HIGHWAY)
add_library(example_source OBJECT EXCLUDE_FROM_ALL ../examples/fit_and_predict.cpp)
target_link_libraries(example_source PRIVATE posterium::gp)
