// usage: load_pictures FOLDER CACHE
// Prints the milliseconds that one thread takes to decode, crop, resize and flip a picture for a ResNet.
#include <iostream>
#include <numeric>

#include "base/clock.h"
#include "zoo/vision/image_dataset.h"

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc != 3) return 2;
  SilentLog log;
  const auto images = std::make_shared<const Images>(read_image_sets({.data = argv[1], .cache = argv[2]}, log).train);
  std::vector<std::int64_t> all(images->labels.size());
  std::iota(all.begin(), all.end(), 0);
  const ImageDataset data{images, all, {.size = {224, 224}, .random_crop = true, .flip = true}};

  const Stopwatch stopwatch;
  for (const std::int64_t index : all) {
    const Sample sample{index, derive_seed(0, index)};
    static_cast<void>(data.load({&sample, 1}));
  }
  std::cout << stopwatch.seconds() * 1e3 / static_cast<double>(all.size()) << '\n';
}
