lockstep_library(lockstep_bench
  SOURCES bench.cpp bench_dense.cpp bench_harness.cpp bench_output.cpp bench_project.cpp bench_request.cpp
    bench_sparse.cpp
  PUBLIC lockstep_collectives
  PRIVATE lockstep_console lockstep_launch lockstep_sparse CLI11::CLI11 MPI::MPI_CXX nlohmann_json::nlohmann_json)

add_subdirectory(doctor)

add_executable(lockstep child_process.cpp local_job.cpp main.cpp predict.cpp run.cpp)
target_link_libraries(lockstep PRIVATE lockstep_bench lockstep_console lockstep_coordinator lockstep_launch CLI11::CLI11)
target_link_libraries(lockstep PRIVATE lockstep_doctor)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# CLI11 and json take far longer to optimise than to run.
set_source_files_properties(bench_output.cpp bench_project.cpp bench_request.cpp run.cpp PROPERTIES COMPILE_OPTIONS -O0)

target_sources(lockstep PRIVATE status.cpp status_text.cpp)
target_link_libraries(lockstep PRIVATE lockstep_status)
set_source_files_properties(status.cpp status_text.cpp PROPERTIES COMPILE_OPTIONS -O0)
