# The whole build when LOCKSTEP_SANITIZE is set: the tests of the collectives and the coordinator, and what they link.
# It needs neither torch nor CUDA.
add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
# gRPC and protobuf are built with NDEBUG, on which their headers' layouts depend.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG -D_GLIBCXX_ASSERTIONS")

foreach(folder base kernels collectives proto coordinator worker/files worker/state/checkpoint worker/launch
    worker/hardware worker/connect worker/membership)
  add_subdirectory(${folder} EXCLUDE_FROM_ALL)
endforeach()
foreach(target proto coordinator credentials files checkpoint launch connect)  # They take longer to optimise than to run.
  target_compile_options(lockstep_${target} PRIVATE -O0)
endforeach()
enable_testing()
add_subdirectory(tests)
