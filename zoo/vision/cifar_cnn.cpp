#include "zoo/vision/cifar_cnn.h"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "zoo/common/layers.h"

namespace lockstep {
namespace {

constexpr std::int64_t kFilters = 64;
constexpr std::int64_t kKernelSide = 5;
constexpr std::int64_t kLargestAutomaticSide = 64;  // The first dense layer grows with the area.

struct WeightAndBias {
  at::Tensor weight;
  at::Tensor bias;
};

// LeCun's initialisation, which learns faster here than PyTorch's smaller default.
WeightAndBias make_layer(ModelBuilder& builder, const std::string& name, at::IntArrayRef shape,
                         at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  const double bound = std::sqrt(3 / static_cast<double>(c10::multiply_integers(shape.slice(1))));
  return {builder.parameter(name + ".weight", at::empty(shape).uniform_(-bound, bound), format),
          builder.filled(name + ".bias", shape.front(), 0)};
}

std::int64_t pooled_twice(std::int64_t side) { return (side + 3) / 4; }

class CifarCnn final : public ImageNetwork {
 public:
  CifarCnn(const ClassifierShape& shape, const Settings& settings, c10::Device device)
      : builder_(device),
        format_(fastest_format(settings, device)),
        conv1_(make_layer(builder_, "conv1", {kFilters, shape.channels, kKernelSide, kKernelSide}, format_)),
        conv2_(make_layer(builder_, "conv2", {kFilters, kFilters, kKernelSide, kKernelSide}, format_)),
        fc1_(make_layer(builder_, "fc1",
                        {384, kFilters * pooled_twice(shape.size.height) * pooled_twice(shape.size.width)})),
        fc2_(make_layer(builder_, "fc2", {192, 384})),
        fc3_(make_layer(builder_, "fc3", {shape.classes, 192})),
        mean_(builder_.buffer("mean", at::empty({shape.channels}).zero_(), /*constant=*/true)),
        deviation_(builder_.buffer("std", mean_.add(1), /*constant=*/true)) {}

  void adapt_to(const ImageDataset& train) override {
    const ImageDataset::Moments moments = train.moments();
    mean_.copy_(at::tensor(at::ArrayRef<float>{moments.mean}));
    deviation_.copy_(at::tensor(at::ArrayRef<float>{moments.deviation}));
  }

  [[nodiscard]] ModelTensors tensors() const override { return builder_.tensors(); }

  [[nodiscard]] at::Tensor logits(const at::Tensor& bytes, bool /*training*/) const override {
    at::Tensor x = bytes.to(at::kFloat).sub_(mean_).div_(deviation_).permute({0, 3, 1, 2}).contiguous(format_);
    x = convolve_and_pool(convolve_and_pool(x, conv1_), conv2_).flatten(1);
    x = at::linear(x, fc1_.weight, fc1_.bias).relu_();
    x = at::linear(x, fc2_.weight, fc2_.bias).relu_();
    return at::linear(x, fc3_.weight, fc3_.bias);
  }

 private:
  // ReLU and max pooling commute, and after pooling there is a quarter as much to rectify.
  static at::Tensor convolve_and_pool(const at::Tensor& input, const WeightAndBias& layer) {
    const at::Tensor features =
        at::conv2d(input, layer.weight, layer.bias, /*stride=*/{1}, /*padding=*/at::IntArrayRef{kKernelSide / 2});
    return at::max_pool2d(features, /*kernel_size=*/{3}, /*stride=*/{2}, /*padding=*/{1}).relu_();
  }

  ModelBuilder builder_;
  at::MemoryFormat format_;
  WeightAndBias conv1_;
  WeightAndBias conv2_;
  WeightAndBias fc1_;
  WeightAndBias fc2_;
  WeightAndBias fc3_;
  at::Tensor mean_;
  at::Tensor deviation_;
};

// Debian's package installs the data under /usr/share. A user without root can put it under any of XDG_DATA_DIRS.
std::string fashion_mnist_folder() {
  const char* const listed = std::getenv("XDG_DATA_DIRS");
  std::istringstream folders{listed != nullptr && *listed != '\0' ? listed : "/usr/local/share"};
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path data = std::filesystem::path{folder} / "datasets/fashion-mnist";
    if (std::error_code unreadable; data.is_absolute() && std::filesystem::is_directory(data, unreadable)) return data;
  }
  return "/usr/share/datasets/fashion-mnist";
}

}  // namespace

ModelInfo cifar_cnn_info() {
  return {.name = "cifar-cnn",
          .summary = "a small convolutional classifier, for class folders, IDX and CIFAR binary files",
          .defaults = {.data = fashion_mnist_folder(),
                       .epochs = 1,
                       .batch = 128,
                       .optimizer = Optimizer::kAdamW,
                       .lr = 0.002,
                       .weight_decay = 0.05,
                       .ema = 0.98,
                       .warmup = 0.2},
          .options = {image_size_option(),
                      {"shift", "Move each training image by up to this many pixels", std::int64_t{0}, 0, 1024},
                      {"flip", "Mirror half of the training images", false}}};
}

std::unique_ptr<ImageNetwork> make_cifar_cnn_network(const ClassifierShape& shape, const Settings& settings,
                                                     c10::Device device) {
  return std::make_unique<CifarCnn>(shape, settings, device);
}

std::unique_ptr<Task> make_cifar_cnn(ImageSets sets, const Settings& settings, c10::Device device) {
  const ImageTransform transform{
      .size = input_size_for(sets.train, settings.option<std::int64_t>("image-size"), kLargestAutomaticSide),
      .shift = settings.option<std::int64_t>("shift"),
      .flip = settings.option<bool>("flip")};
  auto network = make_cifar_cnn_network({transform.size, sets.train.channels, sets.classes}, settings, device);
  return make_image_classifier(std::move(network), std::move(sets), transform, settings);
}

}  // namespace lockstep
