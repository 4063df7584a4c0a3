# What `lockstep bench` runs. Unlike the rest of bench/, it is part of every build.
lockstep_library(lockstep_bench SOURCES dense.cpp harness.cpp output.cpp projection.cpp sparse.cpp
  PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(output.cpp projection.cpp PROPERTIES COMPILE_OPTIONS -O0)  # json is slow to optimise.
