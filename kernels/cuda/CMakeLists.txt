# The host code is a target of its own, so that a test can link it to kernels that run on the CPU.
add_library(lockstep_cuda_host OBJECT architectures.cpp cuda_device.cpp queue.cpp)
target_link_libraries(lockstep_cuda_host PRIVATE lockstep_options)
target_include_directories(lockstep_cuda_host SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

string(REPLACE ";" "$<SEMICOLON>" architectures "${CMAKE_CUDA_ARCHITECTURES}")
file(GENERATE OUTPUT built_architectures.h CONTENT "#define LOCKSTEP_CUDA_ARCHITECTURES \"${architectures}\"\n")
target_include_directories(lockstep_cuda_host PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

lockstep_library(lockstep_cuda_kernels SOURCES dense.cu ordering.cu rows.cu update.cu $<TARGET_OBJECTS:lockstep_cuda_host>
  PUBLIC lockstep_kernels PRIVATE lockstep::cudart)
# Ask for IEEE arithmetic explicitly, since the GPU must give the same bits as the CPU.
target_compile_options(lockstep_cuda_kernels PRIVATE --ftz=false --prec-div=true --prec-sqrt=true)

if(LOCKSTEP_HAS_TORCH_CUDA)
  lockstep_library(lockstep_cudnn_ctc SOURCES ctc.cpp PRIVATE lockstep::cudnn lockstep::cudart)
endif()
