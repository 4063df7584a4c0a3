lockstep_library(lockstep_monitoring
  SOURCES diagnosis.cpp group_stats.cpp link_speeds.cpp metric_history.cpp nccl_log.cpp publisher.cpp
    rank_metrics.cpp snapshots.cpp table_stats.cpp tracer.cpp verdict.cpp
  PUBLIC lockstep_collectives lockstep_phases lockstep_settings lockstep_status
  PRIVATE lockstep_files lockstep_sparse)
target_compile_options(lockstep_monitoring PRIVATE -O1)

target_sources(lockstep_job PRIVATE monitor.cpp)  # It is the one file here that needs LibTorch.
