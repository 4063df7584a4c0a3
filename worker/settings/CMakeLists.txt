lockstep_library(lockstep_settings
  SOURCES command_line.cpp flags.cpp job_file.cpp keys.cpp layers.cpp step_range.cpp values.cpp
  PUBLIC lockstep_base
  PRIVATE lockstep_address lockstep_files CLI11::CLI11 tomlplusplus::tomlplusplus)
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS "LOCKSTEP_VERSION=\"${PROJECT_VERSION}\"")
# These run once, for a millisecond, and take several times as long to compile when optimised.
set_source_files_properties(flags.cpp job_file.cpp keys.cpp PROPERTIES COMPILE_OPTIONS -O0)
