# The Python tests of launching, connecting and membership start this program.
add_executable(sample_worker sample_worker.cpp)
target_link_libraries(sample_worker PRIVATE lockstep_launch lockstep_console)
target_compile_options(sample_worker PRIVATE -O0)

lockstep_test(secret_file_test SOURCES secret_file_test.cpp LINK lockstep_launch)

if(LOCKSTEP_HAS_CUDA)
  add_executable(nccl_regroup_test nccl_regroup_test.cpp)
  target_link_libraries(nccl_regroup_test PRIVATE nccl_stand_in lockstep_launch GTest::gtest_main)
  target_compile_options(nccl_regroup_test PRIVATE -O0)
  add_test(NAME nccl_regroup_test COMMAND lockstep run -n 3 --max-restarts 1 --program $<TARGET_FILE:nccl_regroup_test>)
  set_tests_properties(nccl_regroup_test PROPERTIES TIMEOUT 120)
endif()
