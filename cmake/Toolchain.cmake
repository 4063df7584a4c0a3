# The compiler and libraries that scripts/setup has put into .tools/toolchain. CMakeLists.txt selects this file.
cmake_path(SET lockstep_toolchain NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../.tools/toolchain")
set(stem "${lockstep_toolchain}/bin/x86_64-conda-linux-gnu")
set(CMAKE_C_COMPILER "${stem}-gcc")
set(CMAKE_CXX_COMPILER "${stem}-g++")
set(CMAKE_CUDA_HOST_COMPILER "${stem}-g++")
if(CMAKE_GENERATOR MATCHES Ninja)
  set(CMAKE_MAKE_PROGRAM "${lockstep_toolchain}/bin/ninja" CACHE FILEPATH "")
endif()
list(PREPEND CMAKE_PREFIX_PATH "${lockstep_toolchain}")
set(Iconv_IS_BUILT_IN FALSE)  # The toolchain's iconv.h is GNU libiconv's.

# The system's headers and libraries belong to another glibc, so nothing may come from there.
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} "${lockstep_toolchain}/lib/pkgconfig:${lockstep_toolchain}/share/pkgconfig")
