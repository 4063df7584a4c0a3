lockstep_library(lockstep_card SOURCES card_gauge.cpp card_timer.cpp PUBLIC lockstep_base)
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(lockstep_card PRIVATE lockstep_cuda_kernels lockstep::cudart)
endif()

lockstep_library(lockstep_compute SOURCES compute.cpp host_memory.cpp
  PUBLIC lockstep_base lockstep_card lockstep_kernels lockstep::torch)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_sources(lockstep_compute PRIVATE cuda_compute.cpp cuda_graphs.cpp)
  target_link_libraries(lockstep_compute PUBLIC lockstep_cuda_kernels lockstep::torch_cuda)
endif()
