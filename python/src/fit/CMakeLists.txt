target_sources(lockstep_python PRIVATE batch_memory.cpp bind_fit.cpp bind_tables.cpp fit_command.cpp inference.cpp
  loader_pool.cpp loader_socket.cpp model_scan.cpp own_updater.cpp python_stream.cpp)
# It only passes calls on, and takes far longer to compile when optimised.
set_source_files_properties(bind_fit.cpp TARGET_DIRECTORY lockstep_python PROPERTIES COMPILE_OPTIONS -O0)
