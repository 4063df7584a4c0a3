lockstep_library(lockstep_tacotron2
  SOURCES attention.cpp attention_function.cpp layers.cpp network.cpp options.cpp speaker.cpp task.cpp
  PUBLIC lockstep_audio lockstep::torch)
