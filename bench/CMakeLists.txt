add_executable(bare_sum bare_sum.cpp)
target_link_libraries(bare_sum PRIVATE lockstep_base)
