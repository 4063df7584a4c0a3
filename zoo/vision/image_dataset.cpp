#include "zoo/vision/image_dataset.h"

#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "zoo/common/fingerprint.h"

namespace lockstep {
namespace {

// Resizes as torchvision does, with LibTorch's vectorised filter for bytes.
void write_crop(const std::uint8_t* pixels, ImageSize whole, std::int64_t channels, Crop crop,
                const ImageTransform& transform, Random& random, std::uint8_t* to) {
  if (crop.size == whole && whole == transform.size) return shift_and_flip(pixels, to, channels, transform, random);
  at::Tensor part = at::empty({1, crop.size.height, crop.size.width, channels}, at::kByte);
  auto* into = part.data_ptr<std::uint8_t>();
  for (std::int64_t row = crop.top; row < crop.top + crop.size.height; ++row) {
    into = std::copy_n(pixels + (((row * whole.width) + crop.left) * channels), crop.size.width * channels, into);
  }
  if (crop.size != transform.size) {
    part = at::_upsample_bilinear2d_aa(part.permute({0, 3, 1, 2}), {transform.size.height, transform.size.width},
                                       /*align_corners=*/false)
               .permute({0, 2, 3, 1})
               .contiguous();
  }
  shift_and_flip(part.const_data_ptr<std::uint8_t>(), to, channels, transform, random);
}

double ratio(std::int64_t above, std::int64_t below) { return static_cast<double>(above) / static_cast<double>(below); }

}  // namespace

void decode_and_transform(ImageDecoder& file, const ImageTransform& transform, std::uint64_t seed, std::uint8_t* to) {
  Random random{seed};
  const ImageSize whole = file.size();
  const Crop crop = choose_crop(whole, transform, random);
  const RgbImage image = file.decode(
      std::min(ratio(crop.size.height, transform.size.height), ratio(crop.size.width, transform.size.width)));
  write_crop(image.pixels.data(), image.size, RgbImage::kChannels, crop.scaled(whole, image.size), transform, random,
             to);
}

ImageDataset::ImageDataset(std::shared_ptr<const Images> images, std::vector<std::int64_t> chosen,
                           ImageTransform transform)
    : images_(std::move(images)),
      chosen_(std::move(chosen)),
      transform_(transform),
      image_bytes_(transform.size.height * transform.size.width * images_->channels) {}

Batch ImageDataset::load(std::span<const Sample> samples) const {
  const at::Tensor pixels =
      at::empty({std::ssize(samples), transform_.size.height, transform_.size.width, images_->channels}, at::kByte);
  const at::Tensor labels = at::empty({std::ssize(samples)}, at::kLong);
  auto* image = pixels.data_ptr<std::uint8_t>();
  auto* label = labels.data_ptr<std::int64_t>();
  for (const Sample& sample : samples) {
    write(sample, transform_, image);
    image += image_bytes_;
    *label++ = images_->labels[chosen_[sample.index]];
  }
  return {.tensors = {pixels, labels}};
}

void ImageDataset::write(const Sample& sample, const ImageTransform& transform, std::uint8_t* to) const {
  const Images& images = *images_;
  const std::int64_t at = chosen_[sample.index];
  if (images.on_disk()) {
    try {
      decode_and_transform(*open_image(images.files.paths[at]), transform, sample.seed, to);
    } catch (const InputError& error) {
      throw BadSample{sample.index, error.what()};
    }
    return;
  }
  Random random{sample.seed};
  const ImageSize whole{images.height, images.width};
  const Crop crop = choose_crop(whole, transform, random);
  const std::uint8_t* const pixels = images.pixels.data() + (at * whole.height * whole.width * images.channels);
  write_crop(pixels, whole, images.channels, crop, transform, random, to);
}

std::string ImageDataset::describe(std::int64_t index) const {
  if (images_->on_disk()) return in_quotes(images_->files.paths[chosen_[index]]);
  return text("image ", chosen_[index] + 1, " of ", images_->source);
}

std::uint64_t ImageDataset::fingerprint() const {
  return fingerprint_of(images_->pixels, images_->labels, chosen_) ^ images_->files.fingerprint;
}

// Decoding for the moments delays the first step, so fewer images are sampled if they are large.
std::int64_t ImageDataset::stride_for_moments() const {
  constexpr std::int64_t kEnoughImages = 2000;
  constexpr std::int64_t kMinImages = 8;
  constexpr std::int64_t kEnoughPixels = 30'000'000;
  if (!images_->on_disk()) return 1 + (size() / kEnoughImages);
  std::int64_t pixels = 0;
  for (const std::int64_t at : chosen_) pixels += images_->files.sizes[at].height * images_->files.sizes[at].width;
  return 1 + std::min(std::max(size() / kEnoughImages, pixels / kEnoughPixels), size() / kMinImages);
}

ImageDataset::Moments ImageDataset::moments() const {
  const std::int64_t channels = images_->channels;
  std::vector<std::uint8_t> image(image_bytes_);
  std::vector<std::int64_t> sums(channels);
  std::vector<std::int64_t> squares(channels);
  std::int64_t count = 0;
  for (std::int64_t index = 0, stride = stride_for_moments(); index < size(); index += stride) {
    try {
      write({.index = index}, transform_.without_augmentation(), image.data());
    } catch (const BadSample&) {
      continue;  // The trainer reports the bad sample when it loads it.
    }
    count += image_bytes_ / channels;
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (std::int64_t at = channel; at < image_bytes_; at += channels) {
        sums[channel] += image[at];
        squares[channel] += std::int64_t{image[at]} * image[at];
      }
    }
  }
  count = std::max<std::int64_t>(count, 1);
  Moments moments;
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    const double mean = ratio(sums[channel], count);
    moments.mean.push_back(static_cast<float>(mean));
    moments.deviation.push_back(
        static_cast<float>(std::sqrt(std::max(ratio(squares[channel], count) - (mean * mean), 1.0))));
  }
  return moments;
}

}  // namespace lockstep
