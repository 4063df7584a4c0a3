add_library(spoiled_tcp MODULE spoiled_tcp.cpp)  # For LD_PRELOAD.
target_link_libraries(spoiled_tcp PRIVATE lockstep_options)

if(LOCKSTEP_HAS_CUDA)
  set(backend "${PROJECT_SOURCE_DIR}/python/src/backend")
  lockstep_test(backend_on_nccl_stand_in
    SOURCES gpu_queue_test.cpp native_operations_test.cpp "${backend}/gpu_queue.cpp" "${backend}/operations.cpp"
    LINK lockstep::torch lockstep_nccl lockstep_test_support nccl_stand_in)
endif()
