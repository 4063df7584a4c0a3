lockstep_library(lockstep_job
  SOURCES checkpointer.cpp handover.cpp initial_weights.cpp job.cpp job_set_up.cpp pictures.cpp rescue.cpp run.cpp run_files.cpp
    run_notes.cpp stop_signals.cpp tensor_files.cpp terms.cpp torch_store.cpp worker.cpp
  PUBLIC lockstep_checkpoint lockstep_console lockstep_launch lockstep_report lockstep_settings lockstep_trainer)
target_sources(lockstep_job PRIVATE asset_files.cpp monitor.cpp)
target_link_libraries(lockstep_job PRIVATE lockstep_monitoring)
