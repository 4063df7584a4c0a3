# These need only the CUDA toolkit and NCCL, and report themselves skipped without a GPU.
lockstep_library(lockstep_gpu_harness SOURCES processes.cpp PUBLIC lockstep_cuda_kernels lockstep_nccl lockstep_sparse)

foreach(program kernels_test kernels_bench nccl_test nccl_bench)
  add_executable(gpu_${program} ${program}.cpp)
  target_link_libraries(gpu_${program} PRIVATE lockstep_gpu_harness)
  # The work is in the libraries, and these build faster unoptimised.
  target_compile_options(gpu_${program} PRIVATE -O0)
endforeach()

# lockstep_gpu_test(NAME command...)
function(lockstep_gpu_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS gpu RESOURCE_LOCK gpu)
endfunction()

lockstep_gpu_test(gpu_kernels gpu_kernels_test)
lockstep_gpu_test(gpu_nccl_on_each_card gpu_nccl_test cards)
lockstep_gpu_test(gpu_nccl_on_one_card gpu_nccl_test one-card)

if(LOCKSTEP_GPU_CHECK)
  lockstep_gpu_test(gpu_kernels_bench gpu_kernels_bench)
  lockstep_gpu_test(gpu_nccl_bench gpu_nccl_bench cards)
else()
  add_test(NAME nccl_processes_on_stand_in COMMAND gpu_nccl_test cpu)
  set_tests_properties(nccl_processes_on_stand_in PROPERTIES TIMEOUT 300
    ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:nccl_stand_in>")
endif()

cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit_programs)
find_program(LOCKSTEP_CUOBJDUMP cuobjdump HINTS "${toolkit_programs}")
add_test(NAME cuda_kernels_are_built COMMAND "${CMAKE_COMMAND}" "-DCUOBJDUMP=${LOCKSTEP_CUOBJDUMP}"
  "-DLIBRARY=$<TARGET_FILE:lockstep_cuda_kernels>" "-DSOURCES=${PROJECT_SOURCE_DIR}/kernels/cuda"
  -P "${CMAKE_CURRENT_SOURCE_DIR}/find_kernels.cmake")
if(NOT LOCKSTEP_CUOBJDUMP)
  set_tests_properties(cuda_kernels_are_built PROPERTIES DISABLED ON)
endif()
