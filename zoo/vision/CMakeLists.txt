# What needs no LibTorch is a library of its own, so that its tests compile quickly.
lockstep_library(lockstep_vision_host
  SOURCES framing.cpp readers/cifar.cpp readers/class_folders.cpp readers/folder_sets.cpp readers/idx.cpp
    readers/image_file.cpp readers/images.cpp readers/jpeg.cpp readers/png.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Boost::headers PkgConfig::Pictures PkgConfig::Png PkgConfig::XxHash)

lockstep_library(lockstep_vision SOURCES cifar_cnn.cpp image_classifier.cpp image_dataset.cpp models.cpp resnet.cpp
  PUBLIC lockstep_vision_host lockstep::torch)
