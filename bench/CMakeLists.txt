add_executable(bare_sum bare_sum.cpp)
target_link_libraries(bare_sum PRIVATE lockstep_base)

if(NOT LOCKSTEP_GPU_CHECK)
  add_executable(two_tower_worker two_tower_worker.cpp)
  target_link_libraries(two_tower_worker PRIVATE lockstep_job lockstep_models)

  add_executable(crowd crowd.cpp)
  target_link_libraries(crowd PRIVATE lockstep_coordinator)
endif()
