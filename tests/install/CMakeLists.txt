# test_install.py builds the examples against an installation. This target only gives clang-tidy their flags.
add_library(cpp_examples OBJECT EXCLUDE_FROM_ALL
  "${PROJECT_SOURCE_DIR}/examples/cpp_collectives/sums.cpp" "${PROJECT_SOURCE_DIR}/examples/cpp_trainer/rings.cpp")
target_link_libraries(cpp_examples PRIVATE lockstep_options Lockstep::collectives Lockstep::trainer)
