# The built-in models, and the two programs that offer them. The trainer does not depend on this folder.
# Each model's folder adds the sources that need LibTorch to this one library, so that its headers are parsed once. The
# rest, such as the readers, is in libraries without LibTorch, whose tests compile quickly.
lockstep_library(lockstep_models SOURCES common/layers.cpp PUBLIC lockstep_base lockstep::torch)
add_subdirectory(speech)
if(LOCKSTEP_GPU_CHECK)
  return()
endif()
add_subdirectory(common)
add_subdirectory(recommender)
add_subdirectory(vision)
target_sources(lockstep_models PRIVATE zoo.cpp)

lockstep_shared_library(models ABOVE trainer control collectives
  PARTS models zoo_common recommender_data softmax_tiles speech_data vision_data cudnn_ctc)

add_executable(worker worker_main.cpp)
target_link_libraries(worker PRIVATE lockstep_options lockstep_shared_models)
add_subdirectory(predict)

set(shared_libraries ${shared_libraries} PARENT_SCOPE)
set(programs ${programs} worker lockstep-predict PARENT_SCOPE)
