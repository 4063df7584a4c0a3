#pragma once

#include <memory>

#include "worker/task/task.h"
#include "zoo/vision/framing.h"

namespace lockstep {

// Decodes the file, and writes RGB bytes of the framing's size.
void write_framed(PictureFile& file, const Framing& framing, std::uint64_t seed, std::uint8_t* to);

// Some of a set of images. A batch holds their bytes as [samples, height, width, channels], then their labels.
class ImageDataset final : public Dataset {
 public:
  ImageDataset(std::shared_ptr<const Images> images, std::vector<std::int64_t> chosen, Framing framing);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(chosen_); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;
  [[nodiscard]] std::string describe(std::int64_t index) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override;

  struct Moments {
    std::vector<float> mean;  // By channel, in the bytes' own scale.
    std::vector<float> deviation;
  };
  [[nodiscard]] Moments moments() const;  // Of some images from all over the set.

 private:
  void write(const Sample& sample, const Framing& framing, std::uint8_t* to) const;
  [[nodiscard]] std::int64_t stride_for_moments() const;

  std::shared_ptr<const Images> images_;
  std::vector<std::int64_t> chosen_;
  Framing framing_;
  std::int64_t image_bytes_;
};

}  // namespace lockstep
