target_sources(lockstep_job PRIVATE pictures.cpp run.cpp run_files.cpp run_notes.cpp stop_signals.cpp)
