target_sources(lockstep_launch PRIVATE
  connector.cpp library_settings.cpp probe.cpp probe_child.cpp probe_process.cpp probe_protocol.cpp)
