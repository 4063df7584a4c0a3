# One program without LibTorch and one with it, so that the large headers are parsed once.
lockstep_test(zoo_data_test
  SOURCES common/file_index_test.cpp common/table_fuzzer.cpp common/tables_test.cpp recommender/ratings_test.cpp
    speech/audio_test.cpp speech/clips_test.cpp speech/decoding_test.cpp speech/manifest_test.cpp
    vision/class_folders_test.cpp vision/images_test.cpp vision/transform_test.cpp
  LINK lockstep_recommender_data lockstep_speech_data lockstep_vision_data PkgConfig::Png PkgConfig::Sound ZLIB::ZLIB)
lockstep_test(zoo_models_test SOURCES recommender/in_batch_softmax_test.cpp speech/tacotron2_test.cpp
  LINK lockstep_shared_models)

if(LOCKSTEP_HAS_CUDA)
  target_sources(zoo_models_test PRIVATE nccl_training_test.cpp)
  target_link_libraries(zoo_models_test PRIVATE lockstep_test_support nccl_stand_in)
  # These cases change LibTorch's global settings, so they run in a process of their own.
  add_test(NAME training_on_nccl_stand_in COMMAND zoo_models_test --gtest_filter=TrainingOverNccl.*)
  set_tests_properties(training_on_nccl_stand_in PROPERTIES TIMEOUT 300)
  set_tests_properties(zoo_models_test PROPERTIES ENVIRONMENT GTEST_FILTER=-TrainingOverNccl.*)
endif()

add_executable(decode_picture vision/decode_picture.cpp)  # For vision/test_pictures.py.
target_link_libraries(decode_picture PRIVATE lockstep_vision_data)

# These are only compiled, to keep them in step with the readers. Their first lines say how to run them.
add_library(fuzz_manifests OBJECT speech/fuzz_manifests.cpp)
target_link_libraries(fuzz_manifests PRIVATE lockstep_options)
add_library(fuzz_images OBJECT vision/fuzz_images.cpp)
target_link_libraries(fuzz_images PRIVATE lockstep_options PkgConfig::XxHash)
