# Assembles the package `lockstep` in this build folder: the extension, and links to the Python sources.
set(Python_EXECUTABLE "${LOCKSTEP_PYTHON}")
find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs the headers of ${LOCKSTEP_PYTHON} (Debian's python3-dev). "
    "Install them, or leave the package out with -DLOCKSTEP_PYTHON_PACKAGE=OFF.")
endif()

set(package "${CMAKE_CURRENT_BINARY_DIR}/lockstep")
file(GLOB sources CONFIGURE_DEPENDS lockstep/*.py lockstep/*.pyi lockstep/py.typed)
file(MAKE_DIRECTORY "${package}")
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK "${source}" "${package}/${name}" SYMBOLIC)
endforeach()
file(CONFIGURE OUTPUT "${package}/_build.py" CONTENT [[
VERSION = "@PROJECT_VERSION@"
TORCH_VERSION = "@torch_version@"
TORCH_CUDA = "@torch_cuda@"
]] @ONLY)

# pybind11 is torch's own copy, since both must share one registry of types.
add_library(lockstep::torch_python INTERFACE IMPORTED)
target_link_libraries(lockstep::torch_python INTERFACE
  lockstep::torch Python::Module "${torch_root}/lib/libtorch_python.so")

Python_add_library(lockstep_python MODULE WITH_SOABI src/module.cpp)
target_link_libraries(lockstep_python PRIVATE lockstep_options lockstep::torch_python)
set_target_properties(lockstep_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}" CXX_VISIBILITY_PRESET hidden)
target_link_options(lockstep_python PRIVATE LINKER:--exclude-libs,ALL)

add_subdirectory(src/backend)
add_subdirectory(src/fit)
