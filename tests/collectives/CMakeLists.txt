lockstep_test(collectives_test SOURCES algorithms_test.cpp back_ends_test.cpp cases.cpp LINK lockstep_test_support)

add_subdirectory(sparse)
