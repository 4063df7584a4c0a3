#pragma once

#include "lockstep/trainer.h"
#include "zoo/vision/transform.h"

namespace lockstep {

// Decodes and transforms the file, and writes RGB bytes of the transform's size.
void decode_and_transform(ImageDecoder& file, const ImageTransform& transform, std::uint64_t seed, std::uint8_t* to);

// A subset of a set of images. A batch holds their bytes as [samples, height, width, channels], then their labels.
class ImageDataset final : public Dataset {
 public:
  ImageDataset(std::shared_ptr<const Images> images, std::vector<std::int64_t> chosen, ImageTransform transform);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(chosen_); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;
  [[nodiscard]] std::string describe(std::int64_t index) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override;

  struct Moments {
    std::vector<float> mean;  // For each channel, on the scale of 0 to 255.
    std::vector<float> deviation;
  };
  [[nodiscard]] Moments moments() const;  // Estimated from evenly spaced images.

 private:
  void write(const Sample& sample, const ImageTransform& transform, std::uint8_t* to) const;
  [[nodiscard]] std::int64_t stride_for_moments() const;

  std::shared_ptr<const Images> images_;
  std::vector<std::int64_t> chosen_;
  ImageTransform transform_;
  std::int64_t image_bytes_;
};

}  // namespace lockstep
