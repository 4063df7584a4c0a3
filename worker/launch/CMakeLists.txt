lockstep_library(lockstep_launch
  SOURCES cores.cpp gpus.cpp launch.cpp launcher.cpp member.cpp placement.cpp process.cpp rendezvous.cpp
    standstill.cpp store_address.cpp
  PUBLIC lockstep_collectives PRIVATE lockstep_connect lockstep_coordinator lockstep_mpi)
target_sources(lockstep_launch PRIVATE core_advice.cpp meeting_place.cpp sign_of_life.cpp tf_config.cpp)
target_link_libraries(lockstep_launch PRIVATE nlohmann_json::nlohmann_json)
target_sources(lockstep_launch PRIVATE
  arrival.cpp connector.cpp dev_shm.cpp library_settings.cpp probe.cpp probe_child.cpp probe_process.cpp
  probe_protocol.cpp)
target_compile_options(lockstep_launch PRIVATE -O1)
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(lockstep_launch PRIVATE lockstep_cuda_kernels lockstep_nccl)
endif()
