lockstep_library(lockstep_vision_data
  SOURCES readers/cifar.cpp readers/class_folders.cpp readers/folder_sets.cpp readers/idx.cpp readers/image_file.cpp
    readers/images.cpp readers/jpeg.cpp readers/png.cpp transform.cpp
  PUBLIC lockstep_zoo_common
  PRIVATE Boost::headers PkgConfig::Pictures PkgConfig::Png PkgConfig::XxHash)

target_sources(lockstep_models PRIVATE cifar_cnn.cpp image_classifier.cpp image_dataset.cpp predictor.cpp resnet.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_vision_data)
