#include "worker/models/cifar_cnn.h"

#include "worker/built_in/built_in.h"

namespace lockstep {
namespace {

std::unique_ptr<Task> from_files(const Settings& settings, c10::Device device, Log& /*log*/) {
  return make_cifar_cnn(read_image_sets(settings.data, settings.eval_data), settings, device);
}

}  // namespace

void add_cifar_cnn(BuiltInModels& models) { models.push_back({.training = {cifar_cnn_info(), from_files}}); }

}  // namespace lockstep
