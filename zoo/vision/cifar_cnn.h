// The small convolutional network of the classic CIFAR-10 tutorials, for an input of any one size.
#pragma once

#include "zoo/vision/image_classifier.h"

namespace lockstep {

ModelInfo cifar_cnn_info();
std::unique_ptr<ImageNetwork> make_cifar_cnn_network(const ClassifierShape& shape, const Settings& settings,
                                                     c10::Device device);
std::unique_ptr<Task> make_cifar_cnn(ImageSets sets, const Settings& settings, c10::Device device);

}  // namespace lockstep
