lockstep_library(lockstep_files
  SOURCES atomic_file.cpp folder.cpp input_file.cpp line_reader.cpp
  PUBLIC lockstep_base
  PRIVATE Iconv::Iconv ZLIB::ZLIB)
