# Link it, or name it in LD_PRELOAD. It takes NCCL's headers, but not its library.
add_library(nccl_stand_in SHARED api.cpp member.cpp)
target_link_libraries(nccl_stand_in PRIVATE lockstep_options)
target_include_directories(nccl_stand_in SYSTEM PUBLIC
  $<TARGET_PROPERTY:lockstep::nccl,INTERFACE_INCLUDE_DIRECTORIES> ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# Puts it ahead of the real library, wherever it stands among a program's dependencies.
target_link_options(nccl_stand_in INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:nccl_stand_in>,--pop-state")

lockstep_test(nccl_stand_in_test SOURCES stand_in_test.cpp LINK nccl_stand_in)
