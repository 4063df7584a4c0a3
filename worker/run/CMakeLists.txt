target_sources(lockstep_job PRIVATE
  announcement.cpp pictures.cpp run.cpp run_files.cpp sharded_saves.cpp stop_signals.cpp)
