# These need only the CUDA toolkit and NCCL, and report themselves skipped without a GPU.
if(NOT LOCKSTEP_GPU_CHECK)  # Linked first, so that it is the shipped code that runs.
  set(shipped_collectives lockstep_shared_collectives)
  set(shipped_models lockstep_shared_models)
endif()

add_library(lockstep_gpu_harness OBJECT processes.cpp)
target_link_libraries(lockstep_gpu_harness PUBLIC lockstep_nccl lockstep_sparse)

foreach(program kernels_test kernels_bench nccl_test nccl_bench)
  # Objects, so that tests/cuda_stand_in can link them too. The work is in the libraries, so these go unoptimised.
  add_library(gpu_${program}_main OBJECT ${program}.cpp)
  target_link_libraries(gpu_${program}_main PUBLIC lockstep_gpu_harness)
  target_compile_options(gpu_${program}_main PRIVATE -O0)
  add_executable(gpu_${program})
  target_link_libraries(gpu_${program}
    PRIVATE ${shipped_collectives} gpu_${program}_main lockstep_gpu_harness lockstep_cuda_kernels)
endforeach()

# In a wheel there is no CTest, so run-pack reads the tests from this list.
set(list "${CMAKE_CURRENT_BINARY_DIR}/gpu-check.txt")
file(WRITE "${list}" "")
if(LOCKSTEP_WHEEL_GPU_CHECK)
  install(FILES "${list}" DESTINATION _lockstep_native/libexec)
endif()

# lockstep_gpu_test(NAME program [argument])
function(lockstep_gpu_test name program)
  if(LOCKSTEP_WHEEL_GPU_CHECK)
    file(APPEND "${list}" "${name} ${program} ${ARGN}\n")
    set_target_properties(${program} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
    install(TARGETS ${program} DESTINATION _lockstep_native/libexec)
  endif()
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS gpu RESOURCE_LOCK gpu)
endfunction()

lockstep_gpu_test(gpu_kernels gpu_kernels_test)
lockstep_gpu_test(gpu_nccl_on_each_card gpu_nccl_test cards)
lockstep_gpu_test(gpu_nccl_on_one_card gpu_nccl_test one-card)

if(LOCKSTEP_HAS_TORCH_CUDA AND TARGET lockstep_speech_network)
  add_executable(gpu_speech_test speech_test.cpp)
  target_link_libraries(gpu_speech_test PRIVATE ${shipped_models} lockstep_cuda_kernels lockstep_speech_network)
  target_compile_options(gpu_speech_test PRIVATE -O0)
  lockstep_gpu_test(gpu_speech gpu_speech_test)
endif()

if(LOCKSTEP_GPU_CHECK OR LOCKSTEP_WHEEL_GPU_CHECK)
  lockstep_gpu_test(gpu_kernels_bench gpu_kernels_bench)
  lockstep_gpu_test(gpu_nccl_bench gpu_nccl_bench cards)
endif()

cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH toolkit_programs)
find_program(LOCKSTEP_CUOBJDUMP cuobjdump HINTS "${toolkit_programs}")
add_test(NAME cuda_kernels_are_built COMMAND "${CMAKE_COMMAND}" "-DCUOBJDUMP=${LOCKSTEP_CUOBJDUMP}"
  "-DLIBRARY=$<TARGET_FILE:lockstep_cuda_kernels>" "-DSOURCES=${PROJECT_SOURCE_DIR}/kernels/cuda"
  -P "${CMAKE_CURRENT_SOURCE_DIR}/find_kernels.cmake")
if(NOT LOCKSTEP_CUOBJDUMP)
  set_tests_properties(cuda_kernels_are_built PROPERTIES DISABLED ON)
endif()
