add_library(program_finder MODULE program_finder.cpp)
target_link_libraries(program_finder PRIVATE lockstep_launch)
set_target_properties(program_finder PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

lockstep_test(connector_test SOURCES connector_test.cpp LINK lockstep_launch lockstep_test_support)
if(LOCKSTEP_HAS_CUDA)
  add_executable(fallback_worker fallback_worker.cpp)
  target_link_libraries(fallback_worker PRIVATE nccl_stand_in lockstep_launch lockstep_console)
  target_compile_options(fallback_worker PRIVATE -O0)

  add_dependencies(connector_test fallback_worker)
  target_link_libraries(connector_test PRIVATE nccl_stand_in)
  target_compile_definitions(connector_test PRIVATE "FALLBACK_WORKER=\"$<TARGET_FILE:fallback_worker>\"")

  add_executable(nccl_bootstrap_test nccl_bootstrap_test.cpp)
  target_link_libraries(nccl_bootstrap_test
    PRIVATE nccl_stand_in lockstep_launch lockstep_sparse GTest::gmock GTest::gtest_main)
  target_compile_options(nccl_bootstrap_test PRIVATE -O0)
  target_link_options(nccl_bootstrap_test PRIVATE LINKER:--export-dynamic-symbol=MPI_Isend)
  add_test(NAME nccl_bootstrap_test
    COMMAND "${LOCKSTEP_MPIRUN}" --allow-run-as-root --oversubscribe -np 3 $<TARGET_FILE:nccl_bootstrap_test>)
  set_tests_properties(nccl_bootstrap_test PROPERTIES
    TIMEOUT 120 ENVIRONMENT "LOCKSTEP_PROGRAM=$<TARGET_FILE:fallback_worker>")
endif()
