# The programs, the Python extension and users' own programs share one copy of the code. It is cut into libraries
# so that each loads only what it needs: the coordinator no LibTorch, and a user of the collectives no gRPC.

# Where the libraries that ours need were found.
set(library_folders "${torch_root}/lib")
foreach(name cudart nccl cudnn)
  if(TARGET lockstep::${name})
    get_target_property(library lockstep::${name} IMPORTED_LOCATION)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND library_folders "${folder}")
  endif()
endforeach()
if(lockstep_toolchain)
  list(APPEND library_folders "${lockstep_toolchain}/lib")
endif()
list(REMOVE_DUPLICATES library_folders)

# lockstep_shared_library(NAME [ABOVE name...] PARTS target...): all of each static library that is one of its parts.
function(lockstep_shared_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ABOVE;PARTS")
  set(target lockstep_shared_${name})
  list(TRANSFORM arg_ABOVE PREPEND lockstep_shared_)
  list(TRANSFORM arg_PARTS PREPEND lockstep_)
  add_library(${target} SHARED)
  set(shared_libraries ${shared_libraries} ${target} PARENT_SCOPE)
  # The libraries below come first, so that the linker takes nothing from the archives that they were made of.
  target_link_libraries(${target} PUBLIC ${arg_ABOVE})
  foreach(part IN LISTS arg_PARTS)
    if(TARGET ${part})  # CUDA's parts may be missing.
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
      target_link_libraries(${target} PRIVATE ${part})
    endif()
  endforeach()
  target_link_options(${target} PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME lockstep_${name} LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  if(NOT SKBUILD)  # A wheel cannot hold the links that go with a version.
    set_target_properties(${target} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  endif()
endfunction()

lockstep_shared_library(collectives PARTS base kernels cuda_host cuda_kernels collectives connect mpi nccl sparse)
lockstep_shared_library(control ABOVE collectives
  PARTS console credentials address proto coordinator status launch files settings checkpoint tensorboard_proto report
    worker_proto run_proto agreement plan phases monitoring card)
lockstep_shared_library(trainer ABOVE control collectives PARTS trainer job)

# For users' programs: the toolchain's GNU linker would look for those libraries under its sysroot alone.
list(JOIN library_folders : folders)
target_link_options(lockstep_shared_collectives INTERFACE "LINKER:-rpath-link,${folders}")

# The two public ones. Their users need none of our dependencies' headers.
add_library(Lockstep::collectives ALIAS lockstep_shared_collectives)
add_library(Lockstep::trainer ALIAS lockstep_shared_trainer)
target_link_libraries(lockstep_shared_trainer INTERFACE $<BUILD_INTERFACE:lockstep::torch>)
if(LOCKSTEP_HAS_CUDA)
  target_compile_definitions(lockstep_shared_collectives INTERFACE LOCKSTEP_WITH_CUDA)
endif()
