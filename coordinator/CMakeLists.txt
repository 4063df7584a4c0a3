lockstep_library(lockstep_credentials SOURCES tls.cpp token.cpp PUBLIC lockstep_base PRIVATE OpenSSL::Crypto)
target_compile_options(lockstep_credentials PRIVATE -O1)

lockstep_library(lockstep_address SOURCES address.cpp PUBLIC lockstep_base)
add_subdirectory(status)

lockstep_library(lockstep_coordinator
  SOURCES admission.cpp client.cpp explanations.cpp failure_check.cpp membership.cpp server.cpp session.cpp stream.cpp
  PUBLIC lockstep_address lockstep_credentials PRIVATE lockstep_proto)
# Never on a step's path, and gRPC's templates are slow to optimise.
target_compile_options(lockstep_coordinator PRIVATE -O1)

add_executable(coordinator main.cpp)
target_link_libraries(coordinator PRIVATE lockstep_options lockstep_shared_control CLI11::CLI11)
target_compile_options(coordinator PRIVATE -O0)
