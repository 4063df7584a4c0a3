# What a wheel holds beside the Python sources. It names no path to torch: the commands find that as they start.
set(native _lockstep_native)
set_target_properties(${shared_libraries} PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(${programs} PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
set_target_properties(lockstep_python PROPERTIES INSTALL_RPATH "$ORIGIN/../${native}/lib")
install(TARGETS ${shared_libraries} DESTINATION ${native}/lib)
install(TARGETS ${programs} DESTINATION ${native}/libexec)
install(TARGETS lockstep_python DESTINATION lockstep)
install(FILES "${PROJECT_BINARY_DIR}/python/${native}/build.py" DESTINATION ${native})
