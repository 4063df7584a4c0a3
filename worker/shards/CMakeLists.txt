target_sources(lockstep_trainer PRIVATE dense_shards.cpp id_index.cpp parcels.cpp regroup.cpp row_exchange.cpp
  shard_files.cpp shard_group.cpp shard_rescue.cpp sharded_state.cpp table_shards.cpp)
