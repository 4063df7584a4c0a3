add_subdirectory(doctor)

add_executable(lockstep bench.cpp bench_request.cpp child_process.cpp external_commands.cpp local_job.cpp main.cpp
  run.cpp status.cpp status_text.cpp doctor/doctor.cpp doctor/report.cpp doctor/this_host.cpp)
# The two archives come first, as they take what they need from the shared libraries.
target_link_libraries(lockstep PRIVATE lockstep_bench lockstep_doctor_checks lockstep_shared_control
  CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::Grpc)
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(lockstep PRIVATE lockstep::cudart lockstep::nccl)
endif()
target_compile_definitions(lockstep PRIVATE LOCKSTEP_TORCH_VERSION="${torch_version}")
# CLI11 and json take far longer to optimise than to run.
target_compile_options(lockstep PRIVATE -O0)
