target_sources(lockstep_python PRIVATE bind_fit.cpp)
