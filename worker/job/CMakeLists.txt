lockstep_library(lockstep_job SOURCES job.cpp job_set_up.cpp job_state.cpp torch_store.cpp worker.cpp
  PUBLIC lockstep_launch lockstep_trainer
  PRIVATE lockstep_monitoring)
# It runs between steps, never inside one, and LibTorch's templates are slow to optimise.
target_compile_options(lockstep_job PRIVATE -O1)
