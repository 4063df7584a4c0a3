# lockstep_base needs nothing but the standard library, so that the gpu-check preset can use it.
lockstep_library(lockstep_base SOURCES affinity.cpp host.cpp secret.cpp text.cpp PUBLIC Threads::Threads)

if(NOT LOCKSTEP_GPU_CHECK)
  lockstep_library(lockstep_console SOURCES console.cpp PUBLIC lockstep_base PRIVATE spdlog::spdlog)
endif()
