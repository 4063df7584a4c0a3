lockstep_test(launch_test SOURCES launch_test.cpp schedulers_test.cpp LINK lockstep_launch)

# The Python tests beside this file start it.
add_executable(sample_worker sample_worker.cpp)
target_link_libraries(sample_worker PRIVATE lockstep_launch lockstep_console)
target_compile_options(sample_worker PRIVATE -O0)

if(LOCKSTEP_HAS_CUDA)
  add_executable(nccl_bootstrap_test nccl_bootstrap_test.cpp)
  target_link_libraries(nccl_bootstrap_test
    PRIVATE nccl_stand_in lockstep_launch lockstep_sparse GTest::gmock GTest::gtest_main)
  target_compile_options(nccl_bootstrap_test PRIVATE -O0)
  target_link_options(nccl_bootstrap_test PRIVATE LINKER:--export-dynamic-symbol=MPI_Isend)
  add_test(NAME nccl_bootstrap_test
    COMMAND "${LOCKSTEP_MPIRUN}" --allow-run-as-root --oversubscribe -np 3 $<TARGET_FILE:nccl_bootstrap_test>)

  add_executable(nccl_regroup_test nccl_regroup_test.cpp)
  target_link_libraries(nccl_regroup_test PRIVATE nccl_stand_in lockstep_launch GTest::gtest_main)
  target_compile_options(nccl_regroup_test PRIVATE -O0)
  add_test(NAME nccl_regroup_test COMMAND lockstep run -n 3 --max-restarts 1 --program $<TARGET_FILE:nccl_regroup_test>)
  set_tests_properties(nccl_bootstrap_test nccl_regroup_test PROPERTIES TIMEOUT 120)
endif()

add_library(program_finder MODULE program_finder.cpp)
target_link_libraries(program_finder PRIVATE lockstep_launch)
set_target_properties(program_finder PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

lockstep_test(connector_test SOURCES connector_test.cpp LINK lockstep_launch lockstep_test_support)
if(LOCKSTEP_HAS_CUDA)
  add_executable(ladder_worker ladder_worker.cpp)
  target_link_libraries(ladder_worker PRIVATE nccl_stand_in lockstep_launch lockstep_console)
  target_compile_options(ladder_worker PRIVATE -O0)

  add_dependencies(connector_test ladder_worker)
  target_link_libraries(connector_test PRIVATE nccl_stand_in)
  target_compile_definitions(connector_test PRIVATE "LADDER_WORKER=\"$<TARGET_FILE:ladder_worker>\"")
  set_tests_properties(nccl_bootstrap_test PROPERTIES ENVIRONMENT "LOCKSTEP_PROGRAM=$<TARGET_FILE:ladder_worker>")
endif()
