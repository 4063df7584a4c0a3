target_sources(lockstep_launch PRIVATE hang_watchdog.cpp launch.cpp liveness_file.cpp member.cpp rendezvous.cpp
  secret_file.cpp)
