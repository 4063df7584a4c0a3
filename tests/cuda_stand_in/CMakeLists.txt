# Takes the place of lockstep_cuda_kernels: the same device and kernels, run on the CPU. It links no CUDA library.
lockstep_library(cuda_stand_in SOURCES kernels.cpp runtime.cpp threads.cpp $<TARGET_OBJECTS:lockstep_cuda_host>
  PUBLIC lockstep_kernels)
target_include_directories(cuda_stand_in PUBLIC include)
target_include_directories(cuda_stand_in SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(cuda_stand_in PRIVATE -O1 -Wno-unknown-pragmas)

lockstep_test(cuda_stand_in_test SOURCES cuda_kernels_test.cpp LINK cuda_stand_in)

# The GPU's test of the collectives, on both stand-ins.
add_executable(gpu_nccl_test_on_stand_ins)
target_link_libraries(gpu_nccl_test_on_stand_ins PRIVATE gpu_nccl_test_main lockstep_gpu_harness cuda_stand_in nccl_stand_in)
add_test(NAME gpu_nccl_test_on_stand_ins COMMAND gpu_nccl_test_on_stand_ins cards)
set_tests_properties(gpu_nccl_test_on_stand_ins PROPERTIES TIMEOUT 300)
