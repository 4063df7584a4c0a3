lockstep_test(plan_test SOURCES plan_test.cpp LINK lockstep_plan)
