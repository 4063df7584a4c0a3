lockstep_library(lockstep_sparse
  SOURCES coo_all_reduce.cpp cost_model.cpp in_place_shortcut.cpp ordered_gather.cpp row_counts.cpp
    sparse_all_reduce.cpp table_reducer.cpp two_level_shortcut.cpp
  PUBLIC lockstep_collectives)
set_source_files_properties(ordered_gather.cpp PROPERTIES COMPILE_OPTIONS -O3)  # Vectorises its loops over rows.
