target_sources(lockstep_trainer PRIVATE module_tensors.cpp table.cpp)
