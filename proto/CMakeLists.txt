find_program(LOCKSTEP_PROTOC protoc REQUIRED)
find_program(LOCKSTEP_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

set(root "${PROJECT_BINARY_DIR}/generated")
set(stem "${root}/proto/coordinator")
file(MAKE_DIRECTORY "${root}")
add_custom_command(OUTPUT "${stem}.pb.h" "${stem}.pb.cc" "${stem}.grpc.pb.h" "${stem}.grpc.pb.cc"
  COMMAND "${LOCKSTEP_PROTOC}" "--proto_path=${PROJECT_SOURCE_DIR}" "--cpp_out=${root}" "--grpc_out=${root}"
    "--plugin=protoc-gen-grpc=${LOCKSTEP_GRPC_PLUGIN}" "${CMAKE_CURRENT_SOURCE_DIR}/coordinator.proto"
  DEPENDS coordinator.proto VERBATIM)

lockstep_library(lockstep_proto SOURCES "${stem}.pb.cc" "${stem}.grpc.pb.cc" PUBLIC PkgConfig::Grpc)
target_include_directories(lockstep_proto SYSTEM PUBLIC "${root}")
target_compile_options(lockstep_proto PRIVATE -O1)

foreach(name run tensorboard worker)
  set(stem "${root}/proto/${name}")
  add_custom_command(OUTPUT "${stem}.pb.h" "${stem}.pb.cc"
    COMMAND "${LOCKSTEP_PROTOC}" "--proto_path=${PROJECT_SOURCE_DIR}" "--cpp_out=${root}"
      "${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto"
    DEPENDS ${name}.proto VERBATIM)
  lockstep_library(lockstep_${name}_proto SOURCES "${stem}.pb.cc" PUBLIC PkgConfig::Protobuf)
  target_include_directories(lockstep_${name}_proto SYSTEM PUBLIC "${root}")
  target_compile_options(lockstep_${name}_proto PRIVATE -O1)
endforeach()
