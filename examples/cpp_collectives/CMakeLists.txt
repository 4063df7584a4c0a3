cmake_minimum_required(VERSION 3.25)
project(Sums LANGUAGES CXX)

find_package(Lockstep 0.1 REQUIRED COMPONENTS collectives)

add_executable(sums sums.cpp)
target_link_libraries(sums PRIVATE Lockstep::collectives)
