// The task that all image classifiers share: their data, their loss and their metrics.
#pragma once

#include "zoo/vision/image_dataset.h"

namespace lockstep {

// What a network is built from, apart from the settings. It is stored with the run.
struct ClassifierShape {
  ImageSize size;
  std::int64_t channels = 0;
  std::int64_t classes = 0;
};

class ImageNetwork {
 public:
  virtual ~ImageNetwork() = default;

  [[nodiscard]] virtual ModelTensors tensors() const = 0;  // The head's weight and bias are the last parameters.
  [[nodiscard]] virtual std::int64_t least_micro_batch() const { return 1; }
  virtual void adapt_to(const ImageDataset& /*train*/) {}

  // `bytes` is [samples, height, width, channels].
  [[nodiscard]] virtual at::Tensor logits(const at::Tensor& bytes, bool training) const = 0;
};

// The names of a classifier's assets.
inline constexpr const char* kClassesAsset = "classes";
inline constexpr const char* kImageShapeAsset = "image_shape";  // Height, width, channels.
inline constexpr const char* kCentreShareAsset = "centre_share";

ModelOption image_size_option();

at::MemoryFormat fastest_format(const Settings& settings, c10::Device device);

std::unique_ptr<Task> make_image_classifier(std::unique_ptr<ImageNetwork> network, ImageSets sets,
                                            const ImageTransform& transform, const Settings& settings,
                                            double label_smoothing = 0);

}  // namespace lockstep
