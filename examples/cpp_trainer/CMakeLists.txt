cmake_minimum_required(VERSION 3.25)
project(Rings LANGUAGES CXX)

find_package(Lockstep 0.1 REQUIRED)

add_executable(rings rings.cpp)
target_link_libraries(rings PRIVATE Lockstep::trainer)
