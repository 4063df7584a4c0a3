lockstep_test(input_test SOURCES images_test.cpp ratings_test.cpp LINK lockstep_input ZLIB::ZLIB)
lockstep_test(audio_test SOURCES audio_test.cpp clips_test.cpp manifest_test.cpp
  LINK lockstep_audio PkgConfig::Sound ZLIB::ZLIB)
# Only compiled, to keep it in step with the readers. Its first lines say how to run it.
add_library(fuzz_manifests OBJECT fuzz_manifests.cpp)
target_link_libraries(fuzz_manifests PRIVATE lockstep_options)
lockstep_test(tables_test SOURCES table_fuzzer.cpp tables_test.cpp LINK lockstep_files lockstep_input ZLIB::ZLIB)

lockstep_test(pictures_test SOURCES class_folders_test.cpp file_index_test.cpp framing_test.cpp
  LINK lockstep_input lockstep_framing PkgConfig::Png)
# For tests/jobs/test_pictures.py.
add_executable(decode_picture decode_picture.cpp)
target_link_libraries(decode_picture PRIVATE lockstep_input)
# Only compiled, to keep it in step with the readers. Its first lines say how to run it.
add_library(fuzz_images OBJECT fuzz_images.cpp)
target_link_libraries(fuzz_images PRIVATE lockstep_options PkgConfig::XxHash)
