lockstep_test(base_test SOURCES text_test.cpp LINK lockstep_base)
