lockstep_test(input_test SOURCES images_test.cpp ratings_test.cpp LINK lockstep_input ZLIB::ZLIB)
lockstep_test(audio_test SOURCES audio_test.cpp clips_test.cpp manifest_test.cpp
  LINK lockstep_audio PkgConfig::Sound ZLIB::ZLIB)
