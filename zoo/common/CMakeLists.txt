lockstep_library(lockstep_zoo_common
  SOURCES bad_rows.cpp cell_values.cpp file_index.cpp index_cache.cpp table_layout.cpp table_reader.cpp table_row.cpp
  PUBLIC lockstep_base lockstep_files lockstep_plan
  PRIVATE Boost::headers PkgConfig::Icu PkgConfig::XxHash)
