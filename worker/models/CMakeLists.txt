# The models take their data from memory, so that the gpu-check preset can train them without the readers.
lockstep_library(lockstep_models
  SOURCES cifar_cnn.cpp image_dataset.cpp in_batch_softmax.cpp interactions.cpp two_tower.cpp
  PUBLIC lockstep_kernels lockstep_plan lockstep::torch)
