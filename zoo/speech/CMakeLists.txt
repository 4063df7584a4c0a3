# The gpu-check preset builds this library alone, as it needs nothing but LibTorch and cuDNN.
lockstep_library(lockstep_speech_network SOURCES deepspeech2/ctc_loss.cpp deepspeech2/network.cpp
  PUBLIC lockstep_base lockstep::torch)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_speech_network PRIVATE lockstep_cudnn_ctc lockstep::torch_cuda)
  target_compile_definitions(lockstep_speech_network PRIVATE LOCKSTEP_WITH_CUDNN)
endif()
if(LOCKSTEP_GPU_CHECK)
  return()
endif()

lockstep_library(lockstep_speech_host
  SOURCES deepspeech2/ctc_decoding.cpp deepspeech2/speech_features.cpp readers/alphabet.cpp readers/audio.cpp
    readers/clip_layout.cpp readers/clips.cpp readers/manifest.cpp readers/manifest_columns.cpp readers/mp3_length.cpp
    readers/sound_file.cpp readers/spectrogram.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json PkgConfig::Icu PkgConfig::Sound PkgConfig::XxHash)
# This spares the Fourier transform a test for infinities in each complex product.
target_compile_options(lockstep_speech_host PRIVATE -fcx-limited-range)

lockstep_library(lockstep_speech
  SOURCES deepspeech2/models.cpp deepspeech2/task.cpp tacotron2/attention.cpp tacotron2/attention_function.cpp
    tacotron2/layers.cpp tacotron2/models.cpp tacotron2/network.cpp tacotron2/options.cpp tacotron2/predictor.cpp
    tacotron2/task.cpp
  PUBLIC lockstep_speech_host lockstep_speech_network)
