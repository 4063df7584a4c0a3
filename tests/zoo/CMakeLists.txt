lockstep_test(zoo_common_test SOURCES common/file_index_test.cpp common/table_fuzzer.cpp common/tables_test.cpp
  recommender/ratings_test.cpp LINK lockstep_recommender_readers ZLIB::ZLIB)
lockstep_test(vision_test SOURCES vision/class_folders_test.cpp vision/framing_test.cpp vision/images_test.cpp
  LINK lockstep_vision_host PkgConfig::Png ZLIB::ZLIB)
lockstep_test(speech_test
  SOURCES speech/audio_test.cpp speech/clips_test.cpp speech/decoding_test.cpp speech/manifest_test.cpp
  LINK lockstep_speech_host PkgConfig::Sound ZLIB::ZLIB)
lockstep_test(networks_test SOURCES recommender/in_batch_softmax_test.cpp speech/tacotron2_test.cpp
  LINK lockstep_shared_models)

add_executable(decode_picture vision/decode_picture.cpp)  # For vision/test_pictures.py.
target_link_libraries(decode_picture PRIVATE lockstep_vision_host)

# These are only compiled, to keep them in step with the readers. Their first lines say how to run them.
add_library(fuzz_manifests OBJECT speech/fuzz_manifests.cpp)
target_link_libraries(fuzz_manifests PRIVATE lockstep_options)
add_library(fuzz_images OBJECT vision/fuzz_images.cpp)
target_link_libraries(fuzz_images PRIVATE lockstep_options PkgConfig::XxHash)

if(LOCKSTEP_HAS_CUDA)
  lockstep_test(training_on_nccl_stand_in SOURCES nccl_training_test.cpp
    LINK lockstep_shared_models lockstep_test_support nccl_stand_in)
endif()
