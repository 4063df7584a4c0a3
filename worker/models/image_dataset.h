#pragma once

#include <memory>

#include "worker/input/images.h"
#include "worker/task/task.h"

namespace lockstep {

struct Augmentation {
  std::int64_t shift = 0;  // Up to this many pixels each way; what comes into view is black.
  bool flip = false;       // Left to right, half the time.
};

// Some of a set of images. A batch holds their bytes as [samples, height, width, channels], then their labels.
class ImageDataset final : public Dataset {
 public:
  ImageDataset(std::shared_ptr<const Images> images, std::vector<std::int64_t> chosen, Augmentation augmentation);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(chosen_); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;
  [[nodiscard]] std::string describe(std::int64_t index) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override;

  struct Moments {
    std::vector<float> mean;  // By channel, in the bytes' own scale.
    std::vector<float> deviation;
  };
  [[nodiscard]] Moments moments() const;

 private:
  void write_augmented(std::uint8_t* to, const Sample& sample) const;

  std::shared_ptr<const Images> images_;
  std::vector<std::int64_t> chosen_;
  Augmentation augmentation_;
  std::int64_t image_bytes_;
};

}  // namespace lockstep
