# The gpu-check preset builds only Deep Speech 2's network and loss, which need nothing but LibTorch and cuDNN.
target_sources(lockstep_models PRIVATE deepspeech2/ctc_loss.cpp deepspeech2/network.cpp)
add_library(lockstep_speech_network ALIAS lockstep_models)  # The name by which tests/gpu links them.
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_models PRIVATE lockstep_cudnn_ctc lockstep::torch_cuda)
  target_compile_definitions(lockstep_models PRIVATE LOCKSTEP_WITH_CUDNN)
endif()
if(LOCKSTEP_GPU_CHECK)
  return()
endif()

lockstep_library(lockstep_speech_data
  SOURCES deepspeech2/ctc_decoding.cpp deepspeech2/speech_features.cpp readers/alphabet.cpp readers/audio.cpp
    readers/clip_layout.cpp readers/clips.cpp readers/manifest.cpp readers/manifest_columns.cpp readers/mp3_length.cpp
    readers/sound_file.cpp readers/spectrogram.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json PkgConfig::Icu PkgConfig::Sound PkgConfig::XxHash)
# This spares the Fourier transform a test for infinities in each complex product.
target_compile_options(lockstep_speech_data PRIVATE -fcx-limited-range)

target_sources(lockstep_models PRIVATE deepspeech2/predictor.cpp deepspeech2/task.cpp tacotron2/attention.cpp
  tacotron2/layers.cpp tacotron2/network.cpp tacotron2/options.cpp tacotron2/predictor.cpp tacotron2/task.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_speech_data)
