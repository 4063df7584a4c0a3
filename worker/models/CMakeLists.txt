# The models take their data from memory, so that the gpu-check preset can train them without the readers.
lockstep_library(lockstep_models
  SOURCES cifar_cnn.cpp image_classifier.cpp image_dataset.cpp resnet.cpp
    in_batch_softmax.cpp interactions.cpp two_tower.cpp
  PUBLIC lockstep_framing lockstep_kernels lockstep_plan lockstep::torch)
lockstep_library(lockstep_framing SOURCES framing.cpp)  # Apart, since its tests need no LibTorch.

lockstep_library(lockstep_speech_network SOURCES ctc_loss.cpp deepspeech2_network.cpp PUBLIC lockstep_base lockstep::torch)
if(LOCKSTEP_HAS_TORCH_CUDA)
  target_link_libraries(lockstep_speech_network PRIVATE lockstep_cudnn_ctc lockstep::torch_cuda)
  target_compile_definitions(lockstep_speech_network PRIVATE LOCKSTEP_WITH_CUDNN)
endif()
if(NOT LOCKSTEP_GPU_CHECK)
  lockstep_library(lockstep_speech_host SOURCES ctc_decoding.cpp speech_features.cpp PUBLIC lockstep_audio)
  lockstep_library(lockstep_deepspeech2 SOURCES deepspeech2.cpp PUBLIC lockstep_speech_host lockstep_speech_network)
endif()
target_sources(lockstep_models PRIVATE catalogue.cpp towers.cpp)
