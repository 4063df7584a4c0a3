set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")

add_subdirectory(support)
if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(gpu)
endif()
if(LOCKSTEP_GPU_CHECK)
  return()
endif()

find_package(GTest REQUIRED)

# lockstep_test(NAME SOURCES file... LINK target...): one GoogleTest program, run as one test.
function(lockstep_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE lockstep_options GTest::gmock GTest::gtest_main ${arg_LINK})
  # Tests are mostly templates that take longer to optimise than to run.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(collectives)
add_subdirectory(coordinator)
if(NOT LOCKSTEP_SANITIZE STREQUAL "thread")  # These have one thread.
  add_subdirectory(fuzz)
endif()
if(LOCKSTEP_SANITIZE)
  return()
endif()

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(cuda_stand_in)
  add_subdirectory(nccl_stand_in)
endif()
add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(doctor)
add_subdirectory(install)
add_subdirectory(worker)
add_subdirectory(jobs)
