install(DIRECTORY jobs DESTINATION share/posterium USE_SOURCE_PERMISSIONS COMPONENT program)
install(FILES completion/posterium DESTINATION share/bash-completion/completions COMPONENT program)
install(FILES README.md CHANGELOG.md environment.yml DESTINATION share/doc/posterium COMPONENT program)
install(DIRECTORY docs examples DESTINATION share/doc/posterium COMPONENT program)

install(EXPORT posterium NAMESPACE posterium:: FILE Targets.cmake DESTINATION lib/cmake/posterium COMPONENT library)
install(FILES CMake/posterium-config.cmake CMake/Dependencies.cmake DESTINATION lib/cmake/posterium COMPONENT library)

# A GCC from outside the distribution has newer runtime libraries than the system. Install them in a private directory,
# so that the program runs without that GCC. They are backward compatible, so its dependencies load the same copies.
set(link_names libstdc++.so libgcc_s.so.1 libgomp.so)
set(sonames libstdc++.so.6 libgcc_s.so.1 libgomp.so.1)
foreach(link_name soname IN ZIP_LISTS link_names sonames)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=${link_name}
                  OUTPUT_VARIABLE runtime_library OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  file(REAL_PATH "${runtime_library}" runtime_library)
  if(EXISTS "${runtime_library}" AND NOT runtime_library MATCHES "^(/usr)?/lib")
    install(FILES "${runtime_library}" DESTINATION lib/posterium RENAME ${soname} COMPONENT program)
  endif()
endforeach()
set_property(TARGET posterium APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib/posterium")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}")
  set(CPACK_PACKAGE_CONTACT "The Posterium project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Bayesian prediction on clusters")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Gaussian processes, infinitely wide and Bayesian networks, and neural processes.")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, libopenblas0-openmp")
  include(CPack)
endif()
