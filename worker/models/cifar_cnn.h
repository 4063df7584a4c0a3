// The small convolutional network of the classic CIFAR-10 tutorials, for images of any one size.
#pragma once

#include <memory>

#include "worker/input/images.h"
#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

ModelInfo cifar_cnn_info();
std::unique_ptr<Task> make_cifar_cnn(ImageSets sets, const Settings& settings, c10::Device device);

}  // namespace lockstep
