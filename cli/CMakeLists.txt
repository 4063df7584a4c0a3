add_executable(lockstep child_process.cpp local_job.cpp main.cpp run.cpp)
target_link_libraries(lockstep PRIVATE lockstep_console lockstep_coordinator lockstep_launch CLI11::CLI11)
target_compile_definitions(lockstep PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
# CLI11 takes far longer to optimise than to run.
set_source_files_properties(run.cpp PROPERTIES COMPILE_OPTIONS -O0)
