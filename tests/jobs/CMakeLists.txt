# The whole-job tests themselves are in Python, beside this file.
add_executable(probe_worker probe_worker.cpp)
target_link_libraries(probe_worker PRIVATE lockstep_job)
target_compile_options(probe_worker PRIVATE -O0)
