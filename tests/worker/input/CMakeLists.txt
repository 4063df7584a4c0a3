lockstep_test(input_test SOURCES images_test.cpp ratings_test.cpp LINK lockstep_input ZLIB::ZLIB)
