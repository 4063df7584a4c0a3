lockstep_library(lockstep_report
  SOURCES folder_lock.cpp json_records.cpp metrics_file.cpp progress.cpp progress_meter.cpp run_folder.cpp
    bitmap.cpp event_records.cpp growing_file.cpp tensorboard.cpp
  PUBLIC lockstep_console lockstep_settings
  PRIVATE lockstep_checkpoint lockstep_files lockstep_tensorboard_proto nlohmann_json::nlohmann_json
    Boost::headers PkgConfig::Png)
