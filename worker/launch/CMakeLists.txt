lockstep_library(lockstep_launch SOURCES launcher.cpp process.cpp store_address.cpp tf_config.cpp
  PUBLIC lockstep_collectives
  PRIVATE lockstep_connect lockstep_coordinator lockstep_files lockstep_mpi lockstep_worker_proto
    nlohmann_json::nlohmann_json)
target_compile_options(lockstep_launch PRIVATE -O1)
