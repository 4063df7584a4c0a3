lockstep_library(lockstep_task SOURCES module_tensors.cpp PUBLIC lockstep::torch)
