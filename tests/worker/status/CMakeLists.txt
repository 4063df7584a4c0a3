add_library(nvml_stand_in MODULE nvml_stand_in.cpp)

lockstep_test(status_test SOURCES measuring_test.cpp traces_test.cpp verdict_test.cpp
  LINK lockstep_card lockstep_monitoring lockstep_plan lockstep_test_support)
target_compile_definitions(status_test PRIVATE NVML_STAND_IN="$<TARGET_FILE:nvml_stand_in>")
add_dependencies(status_test nvml_stand_in)
if(LOCKSTEP_HAS_CUDA)
  target_link_libraries(status_test PRIVATE lockstep::nccl lockstep::cudart)
endif()

add_executable(publish_reports publish_reports.cpp)
target_link_libraries(publish_reports PRIVATE lockstep_launch)
target_compile_options(publish_reports PRIVATE -O0)
