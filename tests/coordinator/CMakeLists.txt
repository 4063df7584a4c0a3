lockstep_test(coordinator_test SOURCES membership_test.cpp service_test.cpp survival_test.cpp
  LINK lockstep_coordinator lockstep_proto)

# Compiled in every build, so that it is linted.
add_library(grpc_ordering OBJECT grpc_ordering.cpp)
target_link_libraries(grpc_ordering PRIVATE lockstep_options PkgConfig::Grpc)
if(LOCKSTEP_SANITIZE STREQUAL "thread")
  target_link_libraries(coordinator_test PRIVATE grpc_ordering)
endif()
