# The checks are apart from the command, so that a test can run them on made-up hosts.
lockstep_library(lockstep_doctor_checks SOURCES finding.cpp gpu_checks.cpp host_checks.cpp pairs.cpp pci.cpp
  PRIVATE lockstep_worker_proto)
target_compile_options(lockstep_doctor_checks PRIVATE -O0)
