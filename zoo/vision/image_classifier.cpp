#include "zoo/vision/image_classifier.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "worker/plan/batch_plan.h"

namespace lockstep {
namespace {

constexpr std::int64_t kMaxClassesWithoutTop5 = 10;

std::vector<std::int64_t> all_of(const Images& images) {
  std::vector<std::int64_t> indices(images.labels.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

class ImageClassifier final : public Task, public SampleLoss, public AssetSource {
 public:
  ImageClassifier(std::unique_ptr<ImageNetwork> network, ImageSets sets, const ImageTransform& transform,
                  const Settings& settings, double label_smoothing)
      : network_(std::move(network)),
        transform_(transform),
        channels_(sets.train.channels),
        class_names_(std::move(sets.class_names)),
        skipped_(sets.skipped),
        label_smoothing_(label_smoothing) {
    while (std::ssize(class_names_) < sets.classes) class_names_.push_back(std::to_string(class_names_.size()));
    const auto train = std::make_shared<const Images>(std::move(sets.train));
    const auto eval = sets.eval ? std::make_shared<const Images>(std::move(*sets.eval)) : train;
    Split split = sets.eval ? Split{all_of(*train), all_of(*eval)}
                            : split_samples(std::ssize(train->labels), settings.eval_share, settings.seed);
    train_.emplace(train, std::move(split.train), transform);
    if (!split.eval.empty()) eval_.emplace(eval, std::move(split.eval), transform.without_augmentation());
    network_->adapt_to(*train_);
  }

  ModelTensors tensors() override { return network_->tensors(); }
  void set_training(bool training) override { training_ = training; }
  [[nodiscard]] const Dataset& train_data() const override { return *train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_ ? &*eval_ : nullptr; }
  [[nodiscard]] std::int64_t least_micro_batch() const override { return network_->least_micro_batch(); }
  [[nodiscard]] std::int64_t skipped_samples() const override { return skipped_; }
  [[nodiscard]] bool replayable() const override { return true; }

  Loss loss(const Batch& batch) override {
    return cross_entropy(network_->logits(batch.tensors[0], training_), batch.tensors[1], label_smoothing_);
  }

  Tallies evaluate(const Batch& batch) override {
    const at::Tensor& labels = batch.tensors[1];
    const at::Tensor scores = network_->logits(batch.tensors[0], training_);
    const Loss loss = cross_entropy(scores, labels, /*smoothing=*/0);
    Tallies tallies{{"loss", {loss.sum.item<double>(), loss.weight}},
                    {"accuracy", {scores.argmax(1).eq(labels).sum().item<double>(), loss.weight}}};
    if (std::ssize(class_names_) > kMaxClassesWithoutTop5) {
      tallies["accuracy@5"] = {std::get<1>(scores.topk(5)).eq(labels.unsqueeze(1)).sum().item<double>(), loss.weight};
    }
    return tallies;
  }

  [[nodiscard]] Assets assets() const override {
    const std::vector<std::int64_t> shape{transform_.size.height, transform_.size.width, channels_};
    const std::vector<Parameter> all = network_->tensors().parameters;
    return {.texts = {{kClassesAsset, class_names_}},
            .tensors = {{kImageShapeAsset, at::tensor(at::IntArrayRef{shape})},
                        {kCentreShareAsset, at::tensor(transform_.centre_share)}},
            .rows_named_by = {{all.end()[-2].name, kClassesAsset}, {all.back().name, kClassesAsset}}};
  }

 private:
  static Loss cross_entropy(const at::Tensor& scores, const at::Tensor& labels, double smoothing) {
    return {at::cross_entropy_loss(scores, labels, {}, at::Reduction::Sum, /*ignore_index=*/-100, smoothing),
            static_cast<double>(labels.size(0))};
  }

  std::unique_ptr<ImageNetwork> network_;
  ImageTransform transform_;
  std::int64_t channels_;
  std::vector<std::string> class_names_;
  std::int64_t skipped_;
  double label_smoothing_;
  bool training_ = true;
  std::optional<ImageDataset> train_;
  std::optional<ImageDataset> eval_;
};

}  // namespace

ModelOption image_size_option() {
  return {"image-size", "The side of the square that images are brought to; 0 goes by the data", std::int64_t{0}, 0,
          4096};
}

// Channels-last suits oneDNN, and cuDNN's tensor cores. Without those, cuDNN would only transpose it back.
at::MemoryFormat fastest_format(const Settings& settings, c10::Device device) {
  const bool tensor_cores = settings.tf32 || !settings.tf32_is_named || settings.precision != Precision::kFp32;
  return device.is_cpu() || tensor_cores ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

std::unique_ptr<Task> make_image_classifier(std::unique_ptr<ImageNetwork> network, ImageSets sets,
                                            const ImageTransform& transform, const Settings& settings,
                                            double label_smoothing) {
  return std::make_unique<ImageClassifier>(std::move(network), std::move(sets), transform, settings, label_smoothing);
}

}  // namespace lockstep
