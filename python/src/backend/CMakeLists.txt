add_library(lockstep_backend OBJECT backend.cpp bind_backend.cpp card_lane.cpp card_queue.cpp connecting.cpp group.cpp
  lane.cpp lanes.cpp operations.cpp ordered_gather.cpp roll_call.cpp sparse_sums.cpp transfers.cpp)
target_link_libraries(lockstep_backend PRIVATE lockstep_options lockstep::torch_python)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_backend PRIVATE lockstep::torch_cuda)
endif()
set_target_properties(lockstep_backend PROPERTIES CXX_VISIBILITY_PRESET hidden)
# LibTorch's templates are slow to optimise, and only one file loops over elements.
target_compile_options(lockstep_backend PRIVATE -O1)
set_source_files_properties(ordered_gather.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(lockstep_python PRIVATE lockstep_backend)
