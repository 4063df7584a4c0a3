lockstep_library(lockstep_files
  SOURCES atomic_file.cpp encoding.cpp folder.cpp input_file.cpp line_reader.cpp parquet_file.cpp
  PUBLIC lockstep_base Iconv::Iconv
  PRIVATE PkgConfig::Icu PkgConfig::Uchardet ZLIB::ZLIB ${CMAKE_DL_LIBS})
