# find_package limits these policies to this file, whatever version the calling project requires.
cmake_policy(VERSION 4.4)
# FindHDF5 probes with the C compiler.
enable_language(C)
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Targets.cmake")
