// The predictor that all image classifiers share, and their entries among the built-in models.
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "zoo/vision/cifar_cnn.h"
#include "zoo/vision/readers/class_folders.h"
#include "zoo/vision/resnet.h"
#include "zoo/zoo.h"

namespace lockstep {
namespace {

using MakeTask = decltype(&make_resnet);
using MakeNetwork = decltype(&make_resnet_network);

ClassifierShape stored_shape(const SavedRun& run) {
  const at::Tensor shape = run.tensor(kImageShapeAsset);
  return {.size = {shape[0].item<std::int64_t>(), shape[1].item<std::int64_t>()},
          .channels = shape[2].item<std::int64_t>(),
          .classes = std::ssize(run.texts(kClassesAsset))};
}

// Converts RGB for a model that was trained on IDX files that are grey, have an alpha channel, or both.
void write_as_channels(std::span<const std::uint8_t> rgb, std::int64_t channels, std::uint8_t* to) {
  for (; !rgb.empty(); rgb = rgb.subspan(RgbImage::kChannels)) {
    if (channels < RgbImage::kChannels) {
      *to++ = static_cast<std::uint8_t>(((299 * rgb[0]) + (587 * rgb[1]) + (114 * rgb[2]) + 500) / 1000);
    } else {
      to = std::copy_n(rgb.begin(), RgbImage::kChannels, to);
    }
    if (channels % 2 == 0) *to++ = 255;
  }
}

class ClassPredictor final : public Predictor {
 public:
  ClassPredictor(MakeNetwork make_network, const SavedRun& run, const PredictOptions& options, c10::Device device)
      : shape_(stored_shape(run)),
        transform_{.size = shape_.size, .centre_share = run.tensor(kCentreShareAsset).item<double>()},
        names_(run.texts(kClassesAsset)),
        top_(std::min(options.get<std::int64_t>("top"), shape_.classes)),
        network_(make_network(shape_, run.settings(), device)) {
    run.load_weights(network_->tensors());
  }

  [[nodiscard]] Batch read(const std::string& input) const override {
    std::vector<std::uint8_t> rgb(shape_.size.height * shape_.size.width * RgbImage::kChannels);
    decode_and_transform(*open_image(input), transform_, /*seed=*/0, rgb.data());
    const at::Tensor bytes = at::empty({shape_.size.height, shape_.size.width, shape_.channels}, at::kByte);
    write_as_channels(rgb, shape_.channels, bytes.data_ptr<std::uint8_t>());
    return {.tensors = {bytes}};
  }

  std::vector<Prediction> predict(std::span<const Batch> inputs) override {
    std::vector<at::Tensor> images;
    for (const Batch& input : inputs) images.push_back(input.tensors.front());
    const at::Tensor logits = network_->logits(at::stack(images), /*training=*/false);
    const auto [probabilities, classes] = logits.cpu().softmax(1, at::kDouble).topk(top_);

    std::vector<Prediction> predictions(inputs.size());
    for (std::int64_t at = 0; at < classes.numel(); ++at) {
      predictions[at / top_].top.push_back({.name = names_[classes.const_data_ptr<std::int64_t>()[at]],
                                            .probability = probabilities.const_data_ptr<double>()[at]});
    }
    return predictions;
  }

  [[nodiscard]] std::size_t max_batch_size() const override { return 16; }

 private:
  ClassifierShape shape_;
  ImageTransform transform_;
  std::vector<std::string> names_;
  std::int64_t top_;
  std::unique_ptr<ImageNetwork> network_;
};

BuiltInModel classifier(ModelInfo info, MakeTask make_task, MakeNetwork make_network) {
  const auto from_files = [make_task](const Settings& settings, c10::Device device, Log& log) {
    const ImageRequest request{settings.data, settings.eval_data, settings.cache, settings.max_bad_share};
    return make_task(read_image_sets(request, log), settings, device);
  };
  return {.training = {std::move(info), from_files},
          .predict_info = {.help = "JPEG and PNG files; gives the likeliest classes of each",
                           .extensions = {kImageExtensions.begin(), kImageExtensions.end()},
                           .options = {{"top", "How many classes to give", std::int64_t{1}, 1, 1e6}}},
          .make_predictor = [make_network](const SavedRun& run, const PredictOptions& options, c10::Device device) {
            return std::make_unique<ClassPredictor>(make_network, run, options, device);
          }};
}

}  // namespace

void add_classifiers(BuiltInModels& models) {
  models.push_back(classifier(cifar_cnn_info(), make_cifar_cnn, make_cifar_cnn_network));
  models.push_back(classifier(resnet18_info(), make_resnet, make_resnet_network));
  models.push_back(classifier(resnet50_info(), make_resnet, make_resnet_network));
}

}  // namespace lockstep
