lockstep_library(lockstep_input
  SOURCES bad_rows.cpp cifar.cpp idx.cpp images.cpp ratings.cpp ratings_columns.cpp table_layout.cpp table_reader.cpp
          table_row.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files Boost::headers)

pkg_check_modules(Sound REQUIRED IMPORTED_TARGET GLOBAL sndfile>=1.1 libmpg123 soxr kissfft-float icu-uc)
lockstep_library(lockstep_audio
  SOURCES alphabet.cpp audio.cpp clip_layout.cpp clips.cpp manifest.cpp manifest_columns.cpp mp3_length.cpp
          sound_file.cpp spectrogram.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files lockstep_input lockstep_plan nlohmann_json::nlohmann_json PkgConfig::Sound PkgConfig::XxHash)
target_sources(lockstep_input PRIVATE cell_values.cpp column_roles.cpp feature_column.cpp features.cpp time_column.cpp)

pkg_check_modules(Pictures REQUIRED IMPORTED_TARGET libexif libjpeg libpng)
target_sources(lockstep_input
  PRIVATE class_folders.cpp file_index.cpp index_cache.cpp jpeg.cpp picture.cpp picture_sets.cpp png.cpp)
target_link_libraries(lockstep_input PRIVATE PkgConfig::Pictures PkgConfig::XxHash Threads::Threads)
pkg_check_modules(Icu REQUIRED IMPORTED_TARGET GLOBAL icu-uc)
target_link_libraries(lockstep_input PRIVATE PkgConfig::Icu)
