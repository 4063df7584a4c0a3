lockstep_library(lockstep_job
  SOURCES checkpointer.cpp job.cpp run.cpp run_files.cpp stop_signals.cpp tensor_files.cpp torch_store.cpp
    worker.cpp
  PUBLIC lockstep_checkpoint lockstep_console lockstep_launch lockstep_report lockstep_settings lockstep_trainer)
