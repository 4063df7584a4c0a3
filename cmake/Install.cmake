# What `cmake --install` and a wheel hold. The Python package adds its own part.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Installed files load torch's libraries from where the build found them.
set(folders "${torch_root}/lib")
foreach(name cudart nccl cudnn)
  if(TARGET lockstep::${name})
    get_target_property(library lockstep::${name} IMPORTED_LOCATION)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND folders "${folder}")
  endif()
endforeach()
list(REMOVE_DUPLICATES folders)

if(SKBUILD)
  # A wheel may land in another environment, whose own torch comes first.
  cmake_path(GET torch_root PARENT_PATH packages)
  function(lockstep_load_from target way_to_packages)
    string(REPLACE "${packages}/" "$ORIGIN/${way_to_packages}/" nearby "${folders}")
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${nearby};${folders}")
  endfunction()

  execute_process(COMMAND "${LOCKSTEP_PYTHON}" -c
    "import os, sysconfig; print(os.path.relpath(*map(sysconfig.get_path, ('platlib', 'scripts'))))"
    OUTPUT_VARIABLE scripts_to_packages OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  foreach(program worker coordinator lockstep lockstep-predict)
    lockstep_load_from(${program} "${scripts_to_packages}")
  endforeach()
  lockstep_load_from(lockstep_python ..)
  install(TARGETS worker coordinator lockstep lockstep-predict DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  install(TARGETS lockstep_python DESTINATION lockstep)
  install(FILES "${PROJECT_BINARY_DIR}/python/lockstep/_build.py" DESTINATION lockstep)
  return()
endif()

# A shared library with all of each part, and what those need. Its users then need none of our dependencies' headers.
function(lockstep_public_library name)
  set(target lockstep_shared_${name})
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
  add_library(${target} SHARED ${objects})
  add_library(Lockstep::${name} ALIAS ${target})
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} OUTPUT_NAME lockstep_${name} LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib"
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} INSTALL_RPATH "${folders}")
  install(TARGETS ${target} EXPORT Lockstep INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
endfunction()

set(parts lockstep_base lockstep_collectives lockstep_connect lockstep_kernels lockstep_mpi lockstep_sparse)
if(LOCKSTEP_HAS_CUDA)
  lockstep_public_library(collectives ${parts} lockstep_cuda_kernels lockstep_nccl)
  target_sources(lockstep_shared_collectives PRIVATE $<TARGET_OBJECTS:lockstep_cuda_host>)
  target_compile_definitions(lockstep_shared_collectives INTERFACE LOCKSTEP_WITH_CUDA)
else()
  lockstep_public_library(collectives ${parts})
endif()
lockstep_public_library(trainer lockstep_job lockstep_task)
target_link_libraries(lockstep_shared_trainer INTERFACE $<BUILD_INTERFACE:lockstep::torch>)

set_target_properties(worker coordinator lockstep lockstep-predict PROPERTIES INSTALL_RPATH "${folders}")
install(TARGETS worker coordinator lockstep lockstep-predict)

install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])
  set(staging [[${PROJECT_BINARY_DIR}/installed-headers]])
  set(destination [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/InstallHeaders.cmake")

set(config "${CMAKE_INSTALL_LIBDIR}/cmake/Lockstep")
configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/LockstepConfig.cmake.in" LockstepConfig.cmake
  INSTALL_DESTINATION "${config}")
write_basic_package_version_file(LockstepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT Lockstep NAMESPACE Lockstep:: FILE LockstepTargets.cmake DESTINATION "${config}")
install(FILES "${PROJECT_BINARY_DIR}/LockstepConfig.cmake" "${PROJECT_BINARY_DIR}/LockstepConfigVersion.cmake"
  DESTINATION "${config}")
