lockstep_library(lockstep_monitoring
  SOURCES diagnosis.cpp group_watch.cpp history.cpp link_survey.cpp looks.cpp nccl_log.cpp publisher.cpp
    rank_reports.cpp table_tally.cpp tracer.cpp verdict.cpp
  PUBLIC lockstep_collectives lockstep_phases lockstep_settings lockstep_status
  PRIVATE lockstep_files lockstep_sparse)
target_compile_options(lockstep_monitoring PRIVATE -O1)
