lockstep_library(lockstep_plan
  SOURCES balancer.cpp batch_plan.cpp block_order.cpp cut.cpp owners.cpp permutation.cpp planner.cpp schedule.cpp
    speed_gauge.cpp stream_plan.cpp
  PUBLIC lockstep_base)
