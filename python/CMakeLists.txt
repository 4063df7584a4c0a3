# Assembles the package `lockstep` in this build folder: the extension, and links to the Python sources.
set(Python_EXECUTABLE "${LOCKSTEP_PYTHON}")
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.10 or later, with its headers: ${LOCKSTEP_PYTHON} (see python3-dev). "
    "Install them, or leave the package out with -DLOCKSTEP_PYTHON_PACKAGE=OFF.")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py *.pyi py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${CMAKE_CURRENT_BINARY_DIR}/${source}" SYMBOLIC)
endforeach()
file(CONFIGURE OUTPUT _lockstep_native/build.py CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSION = "@torch_version@"
TORCH_CUDA = "@torch_cuda@"
]] @ONLY)

# pybind11 is torch's own copy, since both must share one registry of types.
add_library(lockstep::torch_python INTERFACE IMPORTED)
target_link_libraries(lockstep::torch_python INTERFACE
  lockstep::torch Python::Module "${torch_root}/lib/libtorch_python.so")

Python_add_library(lockstep_python MODULE WITH_SOABI src/module.cpp)
target_link_libraries(lockstep_python PRIVATE lockstep_options lockstep_shared_trainer lockstep::torch_python)
set_target_properties(lockstep_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/lockstep" CXX_VISIBILITY_PRESET hidden)

add_subdirectory(src/backend)
add_subdirectory(src/fit)
