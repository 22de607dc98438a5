cmake_minimum_required(VERSION 3.22)
project(fit_and_predict LANGUAGES CXX)

find_package(posterium REQUIRED)
add_executable(fit_and_predict fit_and_predict.cpp)
target_link_libraries(fit_and_predict PRIVATE posterium::gp)
