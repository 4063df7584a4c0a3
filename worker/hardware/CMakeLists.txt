target_sources(lockstep_launch PRIVATE allocation.cpp core_advice.cpp cores.cpp dev_shm.cpp gpus.cpp)
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(lockstep_launch PRIVATE lockstep_cuda_kernels lockstep_nccl)
endif()
