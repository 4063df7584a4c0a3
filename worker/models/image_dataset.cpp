#include "worker/models/image_dataset.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "worker/models/fingerprint.h"

namespace lockstep {

ImageDataset::ImageDataset(std::shared_ptr<const Images> images, std::vector<std::int64_t> chosen,
                           Augmentation augmentation)
    : images_(std::move(images)),
      chosen_(std::move(chosen)),
      augmentation_(augmentation),
      image_bytes_(images_->height * images_->width * images_->channels) {}

Batch ImageDataset::load(std::span<const Sample> samples) const {
  const at::Tensor pixels =
      at::empty({std::ssize(samples), images_->height, images_->width, images_->channels}, at::kByte);
  const at::Tensor labels = at::empty({std::ssize(samples)}, at::kLong);
  auto* image = pixels.data_ptr<std::uint8_t>();
  auto* label = labels.data_ptr<std::int64_t>();
  for (const Sample& sample : samples) {
    write_augmented(image, sample);
    image += image_bytes_;
    *label++ = images_->labels[chosen_[sample.index]];
  }
  return {.tensors = {pixels, labels}};
}

void ImageDataset::write_augmented(std::uint8_t* to, const Sample& sample) const {
  const std::int64_t height = images_->height;
  const std::int64_t width = images_->width;
  const std::int64_t channels = images_->channels;
  const std::uint8_t* const from = images_->pixels.data() + (chosen_[sample.index] * image_bytes_);
  Random random{sample.seed};
  const std::int64_t down = random.below((2 * augmentation_.shift) + 1) - augmentation_.shift;
  const std::int64_t right = random.below((2 * augmentation_.shift) + 1) - augmentation_.shift;
  const bool flipped = augmentation_.flip && random.below(2) == 1;

  std::fill_n(to, image_bytes_, 0);
  const std::int64_t first = std::max<std::int64_t>(0, right);
  const std::int64_t end = std::min(width, width + right);
  for (std::int64_t row = std::max<std::int64_t>(0, down); row < std::min(height, height + down) && first < end;
       ++row) {
    std::uint8_t* const line = to + (row * width * channels);
    std::copy_n(from + ((((row - down) * width) + first - right) * channels), (end - first) * channels,
                line + (first * channels));
    for (std::int64_t column = 0; flipped && column < width / 2; ++column) {
      std::swap_ranges(line + (column * channels), line + ((column + 1) * channels),
                       line + ((width - 1 - column) * channels));
    }
  }
}

std::string ImageDataset::describe(std::int64_t index) const {
  return text("image ", chosen_[index] + 1, " of ", images_->source);
}

std::uint64_t ImageDataset::fingerprint() const { return fingerprint_of(images_->pixels, images_->labels, chosen_); }

ImageDataset::Moments ImageDataset::moments() const {
  constexpr std::int64_t kEnoughImages = 2000;
  Moments moments;
  for (std::int64_t channel = 0; channel < images_->channels; ++channel) {
    std::uint64_t count = 0;
    std::uint64_t sum = 0;
    std::uint64_t squares = 0;
    for (std::int64_t index = 0; index < size(); index += 1 + (size() / kEnoughImages)) {
      const std::uint8_t* const image = images_->pixels.data() + (chosen_[index] * image_bytes_);
      for (std::int64_t at = channel; at < image_bytes_; at += images_->channels, ++count) {
        sum += image[at];
        squares += std::uint64_t{image[at]} * image[at];
      }
    }
    const double mean = static_cast<double>(sum) / static_cast<double>(count);
    const double variance = (static_cast<double>(squares) / static_cast<double>(count)) - (mean * mean);
    moments.mean.push_back(static_cast<float>(mean));
    moments.deviation.push_back(static_cast<float>(std::sqrt(std::max(variance, 1.0))));
  }
  return moments;
}

}  // namespace lockstep
