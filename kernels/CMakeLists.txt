lockstep_library(lockstep_kernels SOURCES dense.cpp step_scalars.cpp cpu/cpu_device.cpp cpu/rows.cpp PUBLIC lockstep_base)
if(LOCKSTEP_GPU_CHECK)
  target_sources(lockstep_kernels PRIVATE cpu/scalar_kernels.cpp)
else()
  target_sources(lockstep_kernels PRIVATE cpu/highway_kernels.cpp)
  target_link_libraries(lockstep_kernels PRIVATE PkgConfig::Highway)
endif()
# -O3 vectorises the plain loops, and lifts the choice of optimizer out of the others.
target_compile_options(lockstep_kernels PRIVATE -O3 -fno-math-errno)
