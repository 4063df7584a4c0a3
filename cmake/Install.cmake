# What `cmake --install` installs: the programs, the libraries and the public headers.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The same paths serve in the build folder. Those that CMake would write there include the working directory.
set_target_properties(${shared_libraries} PROPERTIES INSTALL_RPATH "$ORIGIN;${library_folders}")
file(RELATIVE_PATH programs_to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(${programs} PROPERTIES
  INSTALL_RPATH "$ORIGIN/${programs_to_libraries};$ORIGIN/../lib;${library_folders}")
set_target_properties(${shared_libraries} ${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS ${shared_libraries} EXPORT Lockstep INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS ${programs})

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
