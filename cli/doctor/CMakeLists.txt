# What looks at a host and judges it, apart from the command, so that a test can show it other hosts.
lockstep_library(lockstep_doctor_checks SOURCES finding.cpp gpu_checks.cpp host_checks.cpp pairs.cpp pci.cpp)
target_compile_options(lockstep_doctor_checks PRIVATE -O0)
