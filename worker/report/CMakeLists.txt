lockstep_library(lockstep_report
  SOURCES folder_lock.cpp json_records.cpp metrics_file.cpp progress.cpp progress_meter.cpp run_folder.cpp
  PUBLIC lockstep_console lockstep_settings
  PRIVATE lockstep_checkpoint lockstep_files nlohmann_json::nlohmann_json)
