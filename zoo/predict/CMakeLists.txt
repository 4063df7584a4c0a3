add_executable(lockstep-predict inputs.cpp main.cpp output.cpp request.cpp run_on_disk.cpp vectors.cpp)
target_link_libraries(lockstep-predict
  PRIVATE lockstep_options lockstep_shared_models CLI11::CLI11 nlohmann_json::nlohmann_json)
# CLI11 and json take far longer to optimise than to run.
target_compile_options(lockstep-predict PRIVATE -O0)
