lockstep_library(lockstep_checkpoint
  SOURCES asset_texts.cpp checkpoint_format.cpp checkpoint_store.cpp safetensors.cpp safetensors_header.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files nlohmann_json::nlohmann_json PkgConfig::XxHash)
