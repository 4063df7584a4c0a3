lockstep_library(lockstep_input
  SOURCES bad_rows.cpp cifar.cpp idx.cpp images.cpp ratings.cpp ratings_columns.cpp table_layout.cpp table_reader.cpp
          table_row.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files Boost::headers)

target_sources(lockstep_input PRIVATE file_index.cpp index_cache.cpp)
target_link_libraries(lockstep_input PRIVATE PkgConfig::XxHash Threads::Threads)

pkg_check_modules(Sound REQUIRED IMPORTED_TARGET GLOBAL sndfile>=1.1 soxr kissfft-float icu-uc)
lockstep_library(lockstep_audio
  SOURCES alphabet.cpp audio.cpp clip_layout.cpp clips.cpp manifest.cpp manifest_columns.cpp sound_file.cpp spectrogram.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files lockstep_input lockstep_plan nlohmann_json::nlohmann_json PkgConfig::Sound PkgConfig::XxHash)
target_sources(lockstep_input PRIVATE cell_values.cpp column_roles.cpp feature_column.cpp features.cpp time_column.cpp)
