# The built-in models, and the two programs that offer them. Nothing outside this folder depends on it.
add_subdirectory(speech)
if(LOCKSTEP_GPU_CHECK)
  return()
endif()
add_subdirectory(common)
add_subdirectory(recommender)
add_subdirectory(vision)

lockstep_shared_library(models ABOVE trainer control collectives
  PARTS zoo_common recommender recommender_readers speech speech_host speech_network cudnn_ctc vision vision_host)

add_executable(worker worker_main.cpp)
target_link_libraries(worker PRIVATE lockstep_options lockstep_shared_models)
add_subdirectory(predict)

set(shared_libraries ${shared_libraries} PARENT_SCOPE)
set(programs ${programs} worker lockstep-predict PARENT_SCOPE)
