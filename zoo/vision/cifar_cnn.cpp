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

namespace lockstep {
namespace {

constexpr std::int64_t kFilters = 64;
constexpr std::int64_t kKernel = 5;
constexpr std::int64_t kLargestAutomaticSide = 64;  // The first dense layer grows with the area.

struct Layer {
  at::Tensor weight;
  at::Tensor bias;
};

// LeCun's initialisation, which learns faster here than PyTorch's smaller default. Drawn on the CPU, so that a seed
// means the same on every device.
Layer make_layer(at::IntArrayRef shape, c10::Device device, at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  const double bound = std::sqrt(3 / static_cast<double>(c10::multiply_integers(shape.slice(1))));
  const at::Tensor weight =
      at::empty(shape, at::TensorOptions{device}, format).copy_(at::empty(shape).uniform_(-bound, bound));
  return {weight.requires_grad_(), at::empty({shape.front()}, at::TensorOptions{device}).zero_().requires_grad_()};
}

std::int64_t pooled_twice(std::int64_t side) { return (side + 3) / 4; }

class CifarCnn final : public ImageNetwork {
 public:
  CifarCnn(const ClassifierShape& shape, const Settings& settings, c10::Device device)
      : format_(fastest_format(settings, device)),
        conv1_(make_layer({kFilters, shape.channels, kKernel, kKernel}, device, format_)),
        conv2_(make_layer({kFilters, kFilters, kKernel, kKernel}, device, format_)),
        fc1_(make_layer({384, kFilters * pooled_twice(shape.size.height) * pooled_twice(shape.size.width)}, device)),
        fc2_(make_layer({192, 384}, device)),
        fc3_(make_layer({shape.classes, 192}, device)),
        mean_(at::empty({shape.channels}, at::TensorOptions{device}).zero_()),
        deviation_(mean_.add(1)) {}

  void adapt_to(const ImageDataset& train) override {
    const ImageDataset::Moments moments = train.moments();
    mean_.copy_(at::tensor(at::ArrayRef<float>{moments.mean}));
    deviation_.copy_(at::tensor(at::ArrayRef<float>{moments.deviation}));
  }

  [[nodiscard]] ModelTensors tensors() const override {
    ModelTensors all{.buffers = {{.name = "mean", .tensor = mean_, .constant = true},
                                 {.name = "std", .tensor = deviation_, .constant = true}}};
    const auto add = [&](const std::string& name, const Layer& layer) {
      all.parameters.push_back({.name = name + ".weight", .tensor = layer.weight});
      all.parameters.push_back({.name = name + ".bias", .tensor = layer.bias, .decays = false});
    };
    add("conv1", conv1_);
    add("conv2", conv2_);
    add("fc1", fc1_);
    add("fc2", fc2_);
    add("fc3", fc3_);
    return all;
  }

  [[nodiscard]] at::Tensor logits(const at::Tensor& bytes, bool /*training*/) const override {
    at::Tensor x = bytes.to(at::kFloat).sub_(mean_).div_(deviation_).permute({0, 3, 1, 2}).contiguous(format_);
    x = convolve_and_pool(convolve_and_pool(x, conv1_), conv2_).flatten(1);
    x = at::linear(x, fc1_.weight, fc1_.bias).relu_();
    x = at::linear(x, fc2_.weight, fc2_.bias).relu_();
    return at::linear(x, fc3_.weight, fc3_.bias);
  }

 private:
  // ReLU and max pooling commute, and after pooling there is a quarter as much to rectify.
  static at::Tensor convolve_and_pool(const at::Tensor& input, const Layer& layer) {
    const at::Tensor features =
        at::conv2d(input, layer.weight, layer.bias, /*stride=*/{1}, /*padding=*/at::IntArrayRef{kKernel / 2});
    return at::max_pool2d(features, /*kernel_size=*/{3}, /*stride=*/{2}, /*padding=*/{1}).relu_();
  }

  at::MemoryFormat format_;
  Layer conv1_;
  Layer conv2_;
  Layer fc1_;
  Layer fc2_;
  Layer fc3_;
  at::Tensor mean_;
  at::Tensor deviation_;
};

// Debian's package puts it under /usr/share. Without root, it can lie under any folder of XDG_DATA_DIRS.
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
  const Framing framing{
      .size = input_size_for(sets.train, settings.option<std::int64_t>("image-size"), kLargestAutomaticSide),
      .shift = settings.option<std::int64_t>("shift"),
      .flip = settings.option<bool>("flip")};
  auto network = make_cifar_cnn_network({framing.size, sets.train.channels, sets.classes}, settings, device);
  return make_image_classifier(std::move(network), std::move(sets), framing, settings);
}

}  // namespace lockstep
