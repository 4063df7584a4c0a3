# This target links no third-party library, so that the gpu-check preset can use it.
lockstep_library(lockstep_collectives
  SOURCES
    bfloat16_all_reduce.cpp call_signature.cpp host_communicator.cpp host_values.cpp link.cpp narrow_all_reduce.cpp
    own_transfers.cpp solo.cpp staged.cpp topology.cpp two_level.cpp waiting.cpp
    shm/context.cpp shm/mailbox.cpp shm/reducer.cpp shm/segment.cpp shm/shared_memory.cpp
    startup/fallback.cpp startup/fault.cpp startup/path_test.cpp
    transport/in_process.cpp transport/ring_group.cpp transport/transport.cpp transport/transport_communicator.cpp
  PUBLIC lockstep_base lockstep_kernels)

if(NOT LOCKSTEP_GPU_CHECK)
  lockstep_library(lockstep_connect SOURCES connect.cpp tcp/handshake.cpp tcp/mesh.cpp tcp/tcp_transport.cpp
    PUBLIC lockstep_collectives PRIVATE Boost::headers)
  lockstep_library(lockstep_mpi SOURCES mpi/connect.cpp mpi/library.cpp mpi/runtime.cpp PUBLIC lockstep_collectives)
endif()

add_subdirectory(sparse)

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(nccl)
endif()
