lockstep_library(lockstep_kernels SOURCES dense.cpp self_check.cpp step_scalars.cpp cpu/cpu_device.cpp cpu/rows.cpp
  PUBLIC lockstep_base)
if(LOCKSTEP_GPU_CHECK)
  target_sources(lockstep_kernels PRIVATE cpu/scalar_kernels.cpp)
else()
  target_sources(lockstep_kernels PRIVATE cpu/highway_kernels.cpp)
  target_link_libraries(lockstep_kernels PRIVATE PkgConfig::Highway)
endif()
# -O3 vectorises the plain loops, and hoists the choice of optimizer out of the update loops.
set_source_files_properties(cpu/highway_kernels.cpp cpu/rows.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")

if(LOCKSTEP_HAS_CUDA)
  add_subdirectory(cuda)
endif()
