#include "worker/models/cifar_cnn.h"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <numeric>

#include "worker/models/image_dataset.h"
#include "worker/plan/batch_plan.h"

namespace lockstep {
namespace {

constexpr std::int64_t kFilters = 64;
constexpr std::int64_t kKernel = 5;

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

// Channels-last suits oneDNN, and cuDNN's tensor cores. Without those, cuDNN would only transpose it back.
at::MemoryFormat fastest_format(const Settings& settings, c10::Device device) {
  const bool tensor_cores = settings.tf32 || settings.precision != Precision::kFp32;
  return device.is_cpu() || tensor_cores ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

std::int64_t pooled_twice(std::int64_t side) { return (side + 3) / 4; }

std::vector<std::int64_t> all_of(const Images& images) {
  std::vector<std::int64_t> indices(images.labels.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class CifarCnn final : public Task, public SampleLoss {
 public:
  CifarCnn(ImageSets sets, const Settings& settings, c10::Device device)
      : format_(fastest_format(settings, device)),
        conv1_(make_layer({kFilters, sets.train.channels, kKernel, kKernel}, device, format_)),
        conv2_(make_layer({kFilters, kFilters, kKernel, kKernel}, device, format_)),
        fc1_(make_layer({384, kFilters * pooled_twice(sets.train.height) * pooled_twice(sets.train.width)}, device)),
        fc2_(make_layer({192, 384}, device)),
        fc3_(make_layer({sets.classes, 192}, device)) {
    const auto train = std::make_shared<const Images>(std::move(sets.train));
    const auto eval = sets.eval ? std::make_shared<const Images>(std::move(*sets.eval)) : train;
    Split split = sets.eval ? Split{all_of(*train), all_of(*eval)}
                            : split_samples(std::ssize(train->labels), settings.eval_share, settings.seed);
    train_.emplace(
        train, std::move(split.train),
        Augmentation{.shift = settings.option<std::int64_t>("shift"), .flip = settings.option<bool>("flip")});
    if (!split.eval.empty()) eval_.emplace(eval, std::move(split.eval), Augmentation{});

    const ImageDataset::Moments moments = train_->moments();
    mean_ = at::tensor(at::ArrayRef<float>{moments.mean}).to(device);
    deviation_ = at::tensor(at::ArrayRef<float>{moments.deviation}).to(device);
  }

  ModelTensors tensors() override {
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

  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return *train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_ ? &*eval_ : nullptr; }
  [[nodiscard]] bool replayable() const override { return true; }

  Loss loss(const Batch& batch) override { return cross_entropy(logits(batch.tensors[0]), batch.tensors[1]); }

  Tallies evaluate(const Batch& batch) override {
    const at::Tensor& labels = batch.tensors[1];
    const at::Tensor scores = logits(batch.tensors[0]);
    const Loss loss = cross_entropy(scores, labels);
    return {{"loss", {loss.sum.item<double>(), loss.weight}},
            {"accuracy", {scores.argmax(1).eq(labels).sum().item<double>(), loss.weight}}};
  }

 private:
  static Loss cross_entropy(const at::Tensor& scores, const at::Tensor& labels) {
    return {at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum), static_cast<double>(labels.size(0))};
  }

  // ReLU and max pooling commute, and after pooling there is a quarter as much to rectify.
  static at::Tensor convolve_and_pool(const at::Tensor& input, const Layer& layer) {
    const at::Tensor features =
        at::conv2d(input, layer.weight, layer.bias, /*stride=*/{1}, /*padding=*/at::IntArrayRef{kKernel / 2});
    return at::max_pool2d(features, /*kernel_size=*/{3}, /*stride=*/{2}, /*padding=*/{1}).relu_();
  }

  [[nodiscard]] at::Tensor logits(const at::Tensor& bytes) const {
    at::Tensor x = bytes.to(at::kFloat).sub_(mean_).div_(deviation_).permute({0, 3, 1, 2}).contiguous(format_);
    x = convolve_and_pool(convolve_and_pool(x, conv1_), conv2_).flatten(1);
    x = at::linear(x, fc1_.weight, fc1_.bias).relu_();
    x = at::linear(x, fc2_.weight, fc2_.bias).relu_();
    return at::linear(x, fc3_.weight, fc3_.bias);
  }

  at::MemoryFormat format_;
  Layer conv1_;
  Layer conv2_;
  Layer fc1_;
  Layer fc2_;
  Layer fc3_;
  at::Tensor mean_;
  at::Tensor deviation_;
  std::optional<ImageDataset> train_;
  std::optional<ImageDataset> eval_;
};

}  // namespace

ModelInfo cifar_cnn_info() {
  return {.name = "cifar-cnn",
          .summary = "a small convolutional classifier, for IDX and CIFAR binary files",
          .defaults = {.data = "/usr/share/datasets/fashion-mnist",
                       .epochs = 1,
                       .batch = 128,
                       .optimizer = Optimizer::kAdamW,
                       .lr = 0.002,
                       .weight_decay = 0.05,
                       .ema = 0.98,
                       .warmup = 0.2},
          .options = {{"shift", "Move each training image by up to this many pixels", std::int64_t{0}, 0, 1024},
                      {"flip", "Mirror half of the training images", false}}};
}

std::unique_ptr<Task> make_cifar_cnn(ImageSets sets, const Settings& settings, c10::Device device) {
  return std::make_unique<CifarCnn>(std::move(sets), settings, device);
}

}  // namespace lockstep
