lockstep_library(lockstep_recommender_data
  SOURCES readers/column_roles.cpp readers/feature_column.cpp readers/features.cpp readers/ratings.cpp
    readers/ratings_columns.cpp readers/time_column.cpp readers/unrepeated_ids.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Boost::headers PkgConfig::Icu PkgConfig::XxHash)

lockstep_library(lockstep_softmax_tiles SOURCES softmax_tiles.cpp PUBLIC Boost::headers PRIVATE PkgConfig::Highway)
set_source_files_properties(softmax_tiles.cpp PROPERTIES COMPILE_OPTIONS -O3)

target_sources(lockstep_models
  PRIVATE in_batch_softmax.cpp interactions.cpp item_ranks.cpp predictor.cpp split_ratings.cpp towers.cpp two_tower.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_kernels lockstep_recommender_data lockstep_softmax_tiles)
