lockstep_library(lockstep_input
  SOURCES bad_rows.cpp cifar.cpp idx.cpp images.cpp ratings.cpp ratings_columns.cpp table_layout.cpp table_reader.cpp
          table_row.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_files Boost::headers)

target_sources(lockstep_input PRIVATE file_index.cpp index_cache.cpp)
target_link_libraries(lockstep_input PRIVATE PkgConfig::XxHash Threads::Threads)
