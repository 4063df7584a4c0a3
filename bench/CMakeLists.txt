add_executable(bare_sum bare_sum.cpp)
target_link_libraries(bare_sum PRIVATE lockstep_base)

if(NOT LOCKSTEP_GPU_CHECK)
  add_executable(phase_clock phase_clock.cpp)
  target_link_libraries(phase_clock PRIVATE lockstep_phases)

  add_executable(crowd crowd.cpp)
  target_link_libraries(crowd PRIVATE lockstep_coordinator)
endif()

if(TARGET worker)  # These need the built-in models in zoo/.
  add_executable(two_tower_worker two_tower_worker.cpp)
  target_link_libraries(two_tower_worker PRIVATE lockstep_options lockstep_shared_models)
  add_executable(load_pictures load_pictures.cpp)
  target_link_libraries(load_pictures PRIVATE lockstep_options lockstep_shared_models)
endif()
