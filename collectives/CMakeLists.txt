add_subdirectory(sparse)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(nccl)
endif()
