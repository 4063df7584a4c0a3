# Finds LibTorch, nvcc, the CUDA runtime, NCCL and cuDNN, and defines lockstep::torch, ::torch_cuda, ::cudart, ::nccl and
# ::cudnn, with LOCKSTEP_HAS_TORCH, LOCKSTEP_HAS_CUDA and LOCKSTEP_HAS_TORCH_CUDA.
#
# The libraries that came with torch win over the system's: torch is linked to those, and a process must hold one of each.
# find_package(Torch) is avoided, as it overrides the CUDA architectures and needs a system toolkit.

if(SKBUILD AND NOT LOCKSTEP_PYTHON)
  set(LOCKSTEP_PYTHON "${Python_EXECUTABLE}")
elseif(NOT LOCKSTEP_PYTHON AND EXISTS "${PROJECT_SOURCE_DIR}/.venv/bin/python")
  set(LOCKSTEP_PYTHON "${PROJECT_SOURCE_DIR}/.venv/bin/python")
elseif(NOT LOCKSTEP_PYTHON)
  set(LOCKSTEP_PYTHON python3)
endif()
set(locate_torch "${PROJECT_SOURCE_DIR}/python/_lockstep_native/installed_torch.py")
execute_process(COMMAND "${LOCKSTEP_PYTHON}" "${locate_torch}"
  OUTPUT_VARIABLE located ERROR_VARIABLE problem RESULT_VARIABLE failed)
if(SKBUILD AND failed)
  # pip's build isolation hides the user's packages through variables that -E ignores. Theirs is the torch to build for.
  execute_process(COMMAND "${LOCKSTEP_PYTHON}" -E "${locate_torch}"
    OUTPUT_VARIABLE located ERROR_VARIABLE problem RESULT_VARIABLE failed)
endif()

set(LOCKSTEP_HAS_TORCH OFF)
if(NOT failed)
  foreach(part root version cuda nvcc cudart nccl cudnn)
    string(JSON torch_${part} GET "${located}" ${part})
  endforeach()
  set(LOCKSTEP_HAS_TORCH ON)
  if(torch_version VERSION_LESS 2.11)
    set(LOCKSTEP_HAS_TORCH OFF)
    set(problem "${LOCKSTEP_PYTHON} has torch ${torch_version}")
  endif()
endif()
if(NOT LOCKSTEP_HAS_TORCH AND SKBUILD)
  message(FATAL_ERROR "Lockstep is built against your own torch, 2.11 or later: ${problem}\n"
    "Install torch first. If it is there, install scikit-build-core too and build with --no-build-isolation.")
elseif(NOT LOCKSTEP_HAS_TORCH AND NOT LOCKSTEP_GPU_CHECK)
  message(FATAL_ERROR "Lockstep needs torch 2.11 or later: ${problem}\n"
    "Run scripts/setup, or name an interpreter that has it with -DLOCKSTEP_PYTHON=...")
endif()

if(LOCKSTEP_CUDA STREQUAL "AUTO")
  string(COMPARE NOTEQUAL "${torch_cuda}" "" LOCKSTEP_HAS_CUDA)
else()
  set(LOCKSTEP_HAS_CUDA ${LOCKSTEP_CUDA})
endif()
set(LOCKSTEP_HAS_TORCH_CUDA OFF)
if(LOCKSTEP_HAS_TORCH AND LOCKSTEP_HAS_CUDA AND torch_cuda)
  set(LOCKSTEP_HAS_TORCH_CUDA ON)
elseif(LOCKSTEP_HAS_CUDA AND NOT LOCKSTEP_GPU_CHECK)
  message(FATAL_ERROR "torch ${torch_version} of ${LOCKSTEP_PYTHON} is built without CUDA. Use -DLOCKSTEP_CUDA=OFF.")
endif()

# The wheel's copy of an NVIDIA library if there is one, else the system's.
function(lockstep_import_nvidia name header)
  set(library "${torch_${name}}")
  if(library)
    cmake_path(GET library PARENT_PATH folder)
    cmake_path(SET headers NORMALIZE "${folder}/../include")
  else()
    find_library(LOCKSTEP_${name}_LIBRARY ${name} HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
    find_path(LOCKSTEP_${name}_HEADERS ${header} HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} REQUIRED)
    set(library "${LOCKSTEP_${name}_LIBRARY}")
    set(headers "${LOCKSTEP_${name}_HEADERS}")
  endif()
  add_library(lockstep::${name} SHARED IMPORTED)
  set_target_properties(lockstep::${name} PROPERTIES IMPORTED_LOCATION "${library}")
  if(name STREQUAL "cudart")
    # The compiler's own headers, which are complete where the runtime wheel's are not.
    set(headers ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  endif()
  target_include_directories(lockstep::${name} INTERFACE ${headers})
  message(STATUS "${name}: ${library}")
endfunction()

if(LOCKSTEP_HAS_CUDA)
  if(torch_nvcc AND NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER "${torch_nvcc}")
    cmake_path(GET torch_cudart PARENT_PATH folder)
    set(CMAKE_CUDA_FLAGS_INIT "\"-L${folder}\"")  # The wheel of nvcc 13.0 looks in a lib64 that is not there.
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(FATAL_ERROR "No nvcc was found. Install the one that matches torch with\n"
      "  ${LOCKSTEP_PYTHON} -m pip install 'cuda-toolkit[nvcc,nvvm,crt,cccl]==${torch_cuda}.*'\n"
      "or name yours with -DCMAKE_CUDA_COMPILER=..., or build without CUDA with -DLOCKSTEP_CUDA=OFF.")
  endif()
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  set(architectures_given "${CMAKE_CUDA_ARCHITECTURES}$ENV{CUDAARCHS}")
  if(NOT architectures_given)
    set(CMAKE_CUDA_ARCHITECTURES 75)  # Only for CMake's test of the compiler, whose version is not yet known.
  endif()
  enable_language(CUDA)
  if(NOT architectures_given)
    # Machine code serves later cards of its major version, and the last entry's PTX serves all newer ones.
    if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
    else()
      set(CMAKE_CUDA_ARCHITECTURES 60-real 70-real 80-real 90)
    endif()
  endif()

  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
    message(FATAL_ERROR "Lockstep needs CUDA 12 or later, and ${CMAKE_CUDA_COMPILER} is ${CMAKE_CUDA_COMPILER_VERSION}.")
  endif()
  string(REGEX MATCH "^[0-9]+" nvcc_major "${CMAKE_CUDA_COMPILER_VERSION}")
  if(LOCKSTEP_HAS_TORCH_CUDA AND NOT torch_cuda MATCHES "^${nvcc_major}\\.")
    message(FATAL_ERROR "torch is built for CUDA ${torch_cuda}, but ${CMAKE_CUDA_COMPILER} is version "
      "${CMAKE_CUDA_COMPILER_VERSION}. Name an nvcc of torch's major version with -DCMAKE_CUDA_COMPILER=...")
  endif()

  lockstep_import_nvidia(cudart cuda_runtime.h)
  lockstep_import_nvidia(nccl nccl.h)
  target_compile_definitions(lockstep_options INTERFACE LOCKSTEP_WITH_CUDA)
endif()

if(LOCKSTEP_HAS_TORCH)
  message(STATUS "torch ${torch_version}: ${torch_root}")
  # torch/include holds a fmt and a protobuf of its own, so a target that uses the system's must not link this one.
  add_library(lockstep::torch INTERFACE IMPORTED)
  target_include_directories(lockstep::torch INTERFACE "${torch_root}/include" "${torch_root}/include/torch/csrc/api/include")
  target_link_libraries(lockstep::torch INTERFACE "${torch_root}/lib/libtorch_cpu.so" "${torch_root}/lib/libc10.so")
  # Loaded first, or soxr would bring the system's OpenMP in its place, which may be too old for torch.
  if(EXISTS "${torch_root}/lib/libgomp.so.1")
    target_link_libraries(lockstep::torch INTERFACE
      "-Wl,--push-state,--no-as-needed,${torch_root}/lib/libgomp.so.1,--pop-state")
  endif()
endif()

if(LOCKSTEP_HAS_TORCH_CUDA)
  lockstep_import_nvidia(cudnn cudnn.h)
  add_library(lockstep::torch_cuda INTERFACE IMPORTED)
  # libtorch_cuda registers its kernels as it loads, so the linker must keep it although no symbol may be wanted.
  target_link_libraries(lockstep::torch_cuda INTERFACE lockstep::torch lockstep::cudart lockstep::cudnn
    "-Wl,--push-state,--no-as-needed,${torch_root}/lib/libtorch_cuda.so,--pop-state" "${torch_root}/lib/libc10_cuda.so")
endif()
