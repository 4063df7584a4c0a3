// ResNet-18 and ResNet-50 (He et al., 2015), laid out and named as in torchvision. Settings::model says which.
#pragma once

#include "zoo/vision/image_classifier.h"

namespace lockstep {

ModelInfo resnet18_info();
ModelInfo resnet50_info();

// These throw InputError for an unknown --stem or --augment.
std::unique_ptr<ImageNetwork> make_resnet_network(const ClassifierShape& shape, const Settings& settings,
                                                  c10::Device device);
std::unique_ptr<Task> make_resnet(ImageSets sets, const Settings& settings, c10::Device device);

}  // namespace lockstep
