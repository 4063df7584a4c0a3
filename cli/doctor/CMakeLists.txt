# What looks at a host and judges it, apart from the command, so that a test can show it other hosts.
lockstep_library(lockstep_doctor_checks SOURCES finding.cpp gpu_checks.cpp host_checks.cpp pairs.cpp pci.cpp
  PUBLIC lockstep_launch)

lockstep_library(lockstep_doctor SOURCES doctor.cpp report.cpp this_host.cpp
  PRIVATE lockstep_console lockstep_doctor_checks CLI11::CLI11 MPI::MPI_CXX nlohmann_json::nlohmann_json PkgConfig::Grpc)
set_source_files_properties(this_host.cpp PROPERTIES
  COMPILE_DEFINITIONS "LOCKSTEP_VERSION=\"${PROJECT_VERSION}\";LOCKSTEP_TORCH_VERSION=\"${torch_version}\"")
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(lockstep_doctor PRIVATE lockstep::cudart lockstep::nccl)
endif()
target_compile_options(lockstep_doctor_checks PRIVATE -O0)
target_compile_options(lockstep_doctor PRIVATE -O0)
