lockstep_test(checkpoint_test SOURCES checkpoint_test.cpp LINK lockstep_checkpoint)
target_compile_definitions(checkpoint_test PRIVATE "SAMPLES=\"${CMAKE_CURRENT_SOURCE_DIR}/samples\"")
lockstep_test(handover_test SOURCES handover_test.cpp LINK lockstep_trainer lockstep_test_support)
