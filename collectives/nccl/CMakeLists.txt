lockstep_library(lockstep_nccl SOURCES nccl_communicator.cpp nccl_handle.cpp
  PUBLIC lockstep_collectives PRIVATE lockstep::nccl lockstep::cudart)
