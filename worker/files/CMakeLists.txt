lockstep_library(lockstep_files
  SOURCES atomic_file.cpp encoding.cpp folder.cpp input_file.cpp line_reader.cpp
  PUBLIC lockstep_base Iconv::Iconv
  PRIVATE PkgConfig::Icu PkgConfig::Uchardet ZLIB::ZLIB)
