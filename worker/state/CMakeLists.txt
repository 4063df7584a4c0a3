add_subdirectory(checkpoint)
target_sources(lockstep_trainer PRIVATE asset_files.cpp checkpointer.cpp handover.cpp initial_weights.cpp registry.cpp
  replica_check.cpp rescue.cpp restore.cpp saved_table.cpp saved_weights.cpp tensor_files.cpp)
target_link_libraries(lockstep_trainer PUBLIC lockstep_agreement lockstep_checkpoint lockstep_report)
target_sources(lockstep_agreement PRIVATE run_notes.cpp)  # It needs protobuf, which cannot be mixed with LibTorch.
