lockstep_library(lockstep_agreement SOURCES agreement.cpp job_config.cpp string_lists.cpp
  PUBLIC lockstep_collectives lockstep_settings
  PRIVATE lockstep_run_proto)
target_compile_options(lockstep_agreement PRIVATE -O1)
