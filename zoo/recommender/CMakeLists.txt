lockstep_library(lockstep_recommender_readers
  SOURCES readers/column_roles.cpp readers/feature_column.cpp readers/features.cpp readers/ratings.cpp
    readers/ratings_columns.cpp readers/time_column.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Boost::headers PkgConfig::Icu PkgConfig::XxHash)

lockstep_library(lockstep_recommender
  SOURCES catalogue.cpp in_batch_softmax.cpp interactions.cpp models.cpp predictor.cpp towers.cpp two_tower.cpp
  PUBLIC lockstep_kernels lockstep_recommender_readers lockstep::torch)
