target_sources(lockstep_trainer PRIVATE agreement.cpp job_config.cpp)
