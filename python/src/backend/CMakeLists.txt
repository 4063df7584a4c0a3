add_library(lockstep_backend OBJECT backend.cpp bind_backend.cpp connecting.cpp diagnostics.cpp executors.cpp
  gpu_executor.cpp gpu_queue.cpp group_context.cpp host_executor.cpp operations.cpp sparse_sums.cpp transfers.cpp)
target_link_libraries(lockstep_backend PRIVATE lockstep_options lockstep::torch_python)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_backend PRIVATE lockstep::torch_cuda)
endif()
set_target_properties(lockstep_backend PROPERTIES CXX_VISIBILITY_PRESET hidden)
# LibTorch's templates are slow to optimise, and no file here loops over elements.
target_compile_options(lockstep_backend PRIVATE -O1)
target_link_libraries(lockstep_python PRIVATE lockstep_backend)
