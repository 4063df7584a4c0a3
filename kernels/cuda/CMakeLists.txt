lockstep_library(lockstep_cuda_kernels
  SOURCES architectures.cpp cuda_device.cpp queue.cpp dense.cu ordering.cu rows.cu update.cu
  PUBLIC lockstep_kernels PRIVATE lockstep::cudart)
# IEEE arithmetic, whatever flags a user adds: the CPU must get the same bits.
target_compile_options(lockstep_cuda_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--ftz=false --prec-div=true --prec-sqrt=true>)

string(REPLACE ";" "$<SEMICOLON>" architectures "${CMAKE_CUDA_ARCHITECTURES}")
file(GENERATE OUTPUT built_architectures.h CONTENT "#define LOCKSTEP_CUDA_ARCHITECTURES \"${architectures}\"\n")
target_include_directories(lockstep_cuda_kernels PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
