lockstep_library(lockstep_report
  SOURCES append_only_file.cpp bitmap.cpp folder_lock.cpp metrics_file.cpp metrics_json.cpp progress.cpp
    progress_meter.cpp run_folder.cpp tensorboard.cpp tfrecord.cpp
  PUBLIC lockstep_console lockstep_settings
  PRIVATE lockstep_checkpoint lockstep_files lockstep_tensorboard_proto nlohmann_json::nlohmann_json
    Boost::headers PkgConfig::Png)
