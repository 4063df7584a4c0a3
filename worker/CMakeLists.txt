# Several folders share a target, so that the largest headers are parsed once: lockstep_launch is launch, hardware,
# connect and membership; lockstep_trainer is trainer, task, compute, state and shards; lockstep_job is job and run.
foreach(folder files settings plan report launch hardware connect membership trainer task compute agreement state
    shards job run status)
  add_subdirectory(${folder})
endforeach()
