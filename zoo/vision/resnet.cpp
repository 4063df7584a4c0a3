#include "zoo/vision/resnet.h"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "zoo/common/layers.h"

namespace lockstep {
namespace {

constexpr std::int64_t kImageNetSide = 224;
constexpr std::int64_t kLargestSmallSide = 64;

// ImageNet's statistics, which torchvision's weights expect.
constexpr std::array kMean{0.485F, 0.456F, 0.406F};
constexpr std::array kDeviation{0.229F, 0.224F, 0.225F};

std::string choice(const Settings& settings, const std::string& option, const std::vector<std::string>& known) {
  const auto& given = settings.option<std::string>(option);
  if (std::ranges::count(known, given) > 0) return given;
  throw InputError{text("--", option, " is ", in_quotes(given), "; choose one of ", joined(known))};
}

bool has_small_stem(const Settings& settings, ImageSize size) {
  const std::string stem = choice(settings, "stem", {"auto", "small", "large"});
  return stem == "auto" ? std::min(size.height, size.width) <= kLargestSmallSide : stem == "small";
}

// A convolution and the BatchNorm after it.
struct ConvNorm {
  at::Tensor kernel;
  BatchNorm norm;
  at::Tensor batches;
  std::int64_t stride = 1;

  [[nodiscard]] at::Tensor convolve(const at::Tensor& input) const {
    // oneDNN's backward pass overruns a buffer when a strided 1x1 kernel has fewer inputs than a vector has lanes.
    constexpr std::int64_t kMaxLanes = 16;
    if (stride > 1 && kernel.size(2) == 1 && kernel.size(1) < kMaxLanes) {
      return at::conv2d(input.slice(2, 0, {}, stride).slice(3, 0, {}, stride), kernel);
    }
    return at::conv2d(input, kernel, {}, {stride}, at::IntArrayRef{kernel.size(2) / 2});
  }

  [[nodiscard]] at::Tensor operator()(const at::Tensor& input, bool training) const {
    if (training) batches.add_(1);
    return norm(convolve(input), training);
  }
};

struct Block {
  std::vector<ConvNorm> units;
  std::optional<ConvNorm> downsample;

  [[nodiscard]] at::Tensor operator()(const at::Tensor& input, bool training) const {
    at::Tensor x = units.front()(input, training);
    for (const ConvNorm& unit : std::span{units}.subspan(1)) x = unit(x.relu_(), training);
    return x.add_(downsample ? (*downsample)(input, training) : input).relu_();
  }
};

class ResNet final : public ImageNetwork {
 public:
  ResNet(const ClassifierShape& shape, const Settings& settings, c10::Device device)
      : builder_(device),
        format_(fastest_format(settings, device)),
        small_stem_(has_small_stem(settings, shape.size)),
        mean_(at::tensor(at::ArrayRef<float>{kMean}).mul_(255).to(device)),
        deviation_(at::tensor(at::ArrayRef<float>{kDeviation}).mul_(255).to(device)) {
    const bool bottlenecks = settings.model == "resnet50";
    std::int64_t width = settings.option<std::int64_t>("width");
    stem_ = make_conv_norm("conv1", "bn1", RgbImage::kChannels, width, small_stem_ ? 3 : 7, small_stem_ ? 1 : 2);
    std::int64_t features = width;
    int layer = 0;
    for (const int blocks : bottlenecks ? std::array{3, 4, 6, 3} : std::array{2, 2, 2, 2}) {
      ++layer;
      for (int block = 0; block < blocks; ++block) {
        add_block(text("layer", layer, ".", block, "."), bottlenecks, features, width, layer > 1 && block == 0 ? 2 : 1);
        features = blocks_.back().units.back().kernel.size(0);
      }
      width *= 2;
    }
    head_weight_ = builder_.uniform("fc.weight", {shape.classes, features}, features);
    head_bias_ = builder_.filled("fc.bias", shape.classes, 0);
  }

  [[nodiscard]] ModelTensors tensors() const override { return builder_.tensors(); }
  [[nodiscard]] std::int64_t least_micro_batch() const override { return 2; }

  [[nodiscard]] at::Tensor logits(const at::Tensor& bytes, bool training) const override {
    // Alpha is dropped, and grey is broadcast to three channels.
    const at::Tensor colours = bytes.narrow(3, 0, bytes.size(3) < RgbImage::kChannels ? 1 : RgbImage::kChannels);
    at::Tensor x = colours.to(at::kFloat).sub(mean_).div_(deviation_).permute({0, 3, 1, 2}).contiguous(format_);
    x = stem_(x, training);
    // ReLU and max pooling commute, and after pooling there is a quarter as much to rectify.
    if (!small_stem_) x = at::max_pool2d(x, /*kernel_size=*/{3}, /*stride=*/{2}, /*padding=*/{1});
    x.relu_();
    for (const Block& block : blocks_) x = block(x, training);
    return at::linear(x.mean({2, 3}), head_weight_, head_bias_);
  }

 private:
  void add_block(const std::string& name, bool bottleneck, std::int64_t inputs, std::int64_t width,
                 std::int64_t stride) {
    Block& block = blocks_.emplace_back();
    std::int64_t outputs = inputs;
    const auto add = [&](std::int64_t filters, std::int64_t side, std::int64_t own_stride) {
      const std::size_t number = block.units.size() + 1;
      block.units.push_back(
          make_conv_norm(text(name, "conv", number), text(name, "bn", number), outputs, filters, side, own_stride));
      outputs = filters;
    };
    if (bottleneck) add(width, 1, 1);
    add(width, 3, stride);
    add(bottleneck ? 4 * width : width, bottleneck ? 1 : 3, 1);
    // Each block starts as the identity, which keeps the first steps stable at a large batch's learning rate.
    block.units.back().norm.weight.variable_data().zero_();
    if (stride != 1 || outputs != inputs) {
      block.downsample = make_conv_norm(name + "downsample.0", name + "downsample.1", inputs, outputs, 1, stride);
    }
  }

  // He's initialisation.
  ConvNorm make_conv_norm(const std::string& convolution, const std::string& norm, std::int64_t inputs,
                          std::int64_t outputs, std::int64_t side, std::int64_t stride) {
    const at::Tensor drawn =
        at::empty({outputs, inputs, side, side}).normal_(0, std::sqrt(2 / static_cast<double>(outputs * side * side)));
    return {.kernel = builder_.parameter(convolution + ".weight", drawn, format_),
            .norm = BatchNorm{builder_, norm, outputs},
            .batches = builder_.buffer(norm + ".num_batches_tracked", at::empty({}, at::kLong).zero_()),
            .stride = stride};
  }

  ModelBuilder builder_;
  at::MemoryFormat format_;
  bool small_stem_;
  at::Tensor mean_;
  at::Tensor deviation_;
  ConvNorm stem_;
  std::vector<Block> blocks_;
  at::Tensor head_weight_;
  at::Tensor head_bias_;
};

ImageTransform transform_for(const Images& images, const Settings& settings) {
  constexpr double kCentreShare = 224.0 / 256;
  constexpr std::int64_t kShiftsInASide = 8;
  const ImageSize size = input_size_for(images, settings.option<std::int64_t>("image-size"), kImageNetSide);
  const std::int64_t side = std::min(size.height, size.width);
  std::string augment = choice(settings, "augment", {"auto", "shift", "crop", "none"});
  if (augment == "auto") augment = side <= kLargestSmallSide ? "shift" : "crop";
  return {.size = size,
          .centre_share = augment == "crop" ? kCentreShare : 1,
          .random_crop = augment == "crop",
          .shift = augment == "shift" ? side / kShiftsInASide : 0,
          .flip = augment != "none" && settings.option<bool>("flip")};
}

ModelInfo resnet_info(const std::string& depth) {
  return {
      .name = "resnet" + depth,
      .summary = "ResNet-" + depth + " with torchvision's names, for class folders, IDX and CIFAR binary files",
      .defaults =
          {.epochs = 30, .batch = 128, .optimizer = Optimizer::kSgd, .lr = 0.1, .weight_decay = 5e-4, .warmup = 0.1},
      .options = {image_size_option(),
                  {"stem", "small (3x3, for up to 64 pixels), large (7x7 and pooling, as in torchvision) or auto",
                   std::string{"auto"}},
                  {"width", "Filters of the first layer; the others are in proportion", std::int64_t{64}, 1, 1024},
                  {"augment", "shift (by an eighth of a side), crop (a random part, resized), none or auto",
                   std::string{"auto"}},
                  {"flip", "Mirror half of the training images, unless --augment is none", true},
                  {"label-smoothing", "The share of each target that is spread over all classes", 0.0, 0, 1}}};
}

}  // namespace

ModelInfo resnet18_info() { return resnet_info("18"); }
ModelInfo resnet50_info() { return resnet_info("50"); }

std::unique_ptr<ImageNetwork> make_resnet_network(const ClassifierShape& shape, const Settings& settings,
                                                  c10::Device device) {
  return std::make_unique<ResNet>(shape, settings, device);
}

std::unique_ptr<Task> make_resnet(ImageSets sets, const Settings& settings, c10::Device device) {
  const ImageTransform transform = transform_for(sets.train, settings);
  auto network = make_resnet_network({transform.size, sets.train.channels, sets.classes}, settings, device);
  return make_image_classifier(std::move(network), std::move(sets), transform, settings,
                               settings.option<double>("label-smoothing"));
}

}  // namespace lockstep
