lockstep_library(lockstep_settings
  SOURCES command_line.cpp flags.cpp job_file.cpp keys.cpp layers.cpp resolve.cpp step_range.cpp values.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_address lockstep_files CLI11::CLI11 tomlplusplus::tomlplusplus)
# These run once, for a millisecond, and take several times as long to compile when optimised.
target_compile_options(lockstep_settings PRIVATE -O0)
