add_library(collectives_cases OBJECT cases.cpp)
target_link_libraries(collectives_cases PUBLIC lockstep_collectives GTest::gmock)
target_compile_options(collectives_cases PRIVATE -O1)

lockstep_test(collectives_test SOURCES algorithms_test.cpp back_ends_test.cpp staged_test.cpp startup_test.cpp
  narrow_test.cpp outsiders_test.cpp
  LINK collectives_cases lockstep_connect lockstep_test_support)

add_executable(collectives_mpi_test mpi_test.cpp)
target_link_libraries(collectives_mpi_test PRIVATE collectives_cases lockstep_mpi GTest::gtest_main)
target_compile_options(collectives_mpi_test PRIVATE -O0)
set(sizes 1 2 3 5 8)
if(LOCKSTEP_SANITIZE)
  set(sizes 2 3)
endif()
foreach(ranks ${sizes})
  add_test(NAME collectives_mpi_test_${ranks}
    COMMAND "${LOCKSTEP_MPIRUN}" --allow-run-as-root --oversubscribe --mca btl self,vader
      --mca orte_allowed_exit_without_sync 1 -np ${ranks} $<TARGET_FILE:collectives_mpi_test>)
  # Open MPI leaks at its start, from modules that it has unloaded before they could be named in a suppression.
  set_tests_properties(collectives_mpi_test_${ranks} PROPERTIES TIMEOUT 120 ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
endforeach()

add_subdirectory(sparse)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(nccl)
endif()
