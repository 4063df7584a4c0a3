add_executable(lockstep-predict inputs.cpp main.cpp output.cpp request.cpp run_on_disk.cpp)
target_link_libraries(lockstep-predict
  PRIVATE lockstep_built_in lockstep_files lockstep_job CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 and json take far longer to optimise than to run.
set_source_files_properties(output.cpp request.cpp PROPERTIES COMPILE_OPTIONS -O0)
