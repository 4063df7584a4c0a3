lockstep_test(launch_test SOURCES launch_test.cpp schedulers_test.cpp LINK lockstep_launch)
