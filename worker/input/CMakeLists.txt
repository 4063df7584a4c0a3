lockstep_library(lockstep_input
  SOURCES bad_rows.cpp cell_values.cpp cifar.cpp class_folders.cpp column_roles.cpp feature_column.cpp features.cpp
    file_index.cpp idx.cpp images.cpp index_cache.cpp jpeg.cpp picture.cpp picture_sets.cpp png.cpp ratings.cpp
    ratings_columns.cpp table_layout.cpp table_reader.cpp table_row.cpp time_column.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files Boost::headers PkgConfig::Icu PkgConfig::Pictures PkgConfig::Png PkgConfig::XxHash)

lockstep_library(lockstep_audio
  SOURCES alphabet.cpp audio.cpp clip_layout.cpp clips.cpp manifest.cpp manifest_columns.cpp mp3_length.cpp
    sound_file.cpp spectrogram.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files lockstep_input lockstep_plan Eigen3::Eigen nlohmann_json::nlohmann_json PkgConfig::Icu
    PkgConfig::Sound PkgConfig::XxHash)
# Spares the Fourier transform a test for infinities in each product.
target_compile_options(lockstep_audio PRIVATE -fcx-limited-range)
