lockstep_library(lockstep_sparse
  SOURCES cost_model.cpp row_counts.cpp sparse_all_reduce.cpp table_reducer.cpp
  PUBLIC lockstep_collectives)
