// A libFuzzer target for the readers of images and of the index's cache. The first byte picks one. From the root:
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -I. tests/zoo/vision/fuzz_images.cpp base/text.cpp
//     base/host.cpp worker/files/*.cpp zoo/common/{index_cache,table_row}.cpp
//     zoo/vision/readers/{cifar,idx,image_file,jpeg,png}.cpp -lexif -ljpeg -lpng -lxxhash -lz
#include <xxhash.h>

#include "base/error.h"
#include "tests/support/scratch.h"
#include "zoo/common/index_cache.h"
#include "zoo/vision/readers/cifar.h"
#include "zoo/vision/readers/idx.h"

namespace lockstep {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void check(const LabelledImages& set) {
  const Images& images = set.images;
  require(std::ssize(images.pixels) == std::ssize(images.labels) * images.height * images.width * images.channels);
  for (const std::int32_t label : images.labels) require(label >= 0 && label < set.classes);
}

void read_image(const std::string& path) {
  constexpr std::int64_t kQuick = 1 << 18;
  const std::unique_ptr<ImageDecoder> file = open_image(path);
  if (file->size().height * file->size().width > kQuick) return;
  const RgbImage image = file->decode(1);
  require(image.size == file->size());
  require(std::ssize(image.pixels) == image.size.height * image.size.width * RgbImage::kChannels);
}

// Supplies the right checksum, without which the records would never be parsed.
void read_cache(std::string_view records) {
  std::string bytes = encode_index({});
  const std::uint64_t checksum = XXH3_64bits(records.data(), records.size());
  bytes.replace(bytes.size() - sizeof checksum, sizeof checksum, reinterpret_cast<const char*>(&checksum),
                sizeof checksum);
  for (const auto& [key, entry] : decode_index(bytes.append(records), 4)) require(entry.bad || entry.bytes.size() == 4);
}

void read_as(int kind, std::string_view bytes) {
  static ScratchFolder folder;
  if (kind == 0) read_image(folder.write("picture", bytes));
  if (kind == 1) check(read_cifar({folder.write("train.bin", bytes)}));
  if (kind == 2) read_cache(bytes);
  if (kind == 3) {
    const std::size_t split = std::min(bytes.size(), bytes.find("||"));
    folder.write("train-labels-idx1-ubyte", bytes.substr(std::min(bytes.size(), split + 2)));
    check(read_idx(folder.write("train-images-idx3-ubyte", bytes.substr(0, split))));
  }
}

}  // namespace
}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    if (size > 0) lockstep::read_as(data[0] & 3, {data + 1, size - 1});
  } catch (const lockstep::InputError&) {
    return 0;  // A refusal is a right outcome.
  }
  return 0;
}
