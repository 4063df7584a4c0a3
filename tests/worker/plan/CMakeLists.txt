lockstep_test(plan_test SOURCES owners_test.cpp partitions_test.cpp plan_test.cpp LINK lockstep_plan)
