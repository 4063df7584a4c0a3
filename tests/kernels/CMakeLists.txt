lockstep_test(cpu_rows_test SOURCES cpu_rows_test.cpp LINK lockstep_kernels)
lockstep_test(kernels_test SOURCES dense_test.cpp self_check_test.cpp update_test.cpp
  LINK lockstep_kernels PkgConfig::Highway)
if(LOCKSTEP_HAS_CUDA)
  target_sources(kernels_test PRIVATE architectures_test.cpp)
  target_link_libraries(kernels_test PRIVATE lockstep_cuda_kernels)
endif()
