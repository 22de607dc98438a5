file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(posterium_benchmarks ${sources})
target_link_libraries(posterium_benchmarks PRIVATE posterium::posterium benchmark::benchmark ${CMAKE_DL_LIBS})
