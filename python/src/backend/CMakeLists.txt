add_library(lockstep_backend OBJECT backend.cpp bind_backend.cpp channel.cpp lane.cpp operations.cpp
  ordered_gather.cpp sparse_sums.cpp)
target_link_libraries(lockstep_backend PRIVATE lockstep_options lockstep::torch_python)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_backend PRIVATE lockstep::torch_cuda)
endif()
set_target_properties(lockstep_backend PROPERTIES CXX_VISIBILITY_PRESET hidden)
# LibTorch's templates are slow to optimise, and only one file loops over elements.
target_compile_options(lockstep_backend PRIVATE -O1)
set_source_files_properties(ordered_gather.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(lockstep_python PRIVATE lockstep_backend)
