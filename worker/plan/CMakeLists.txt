lockstep_library(lockstep_plan
  SOURCES balancer.cpp batch_plan.cpp cut.cpp owners.cpp permutation.cpp planner.cpp schedule.cpp speed_gauge.cpp
  PUBLIC lockstep_base)
