#include "zoo/vision/readers/idx.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/input_file.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kUnsignedByte = 0x08;
constexpr char kInt32 = 0x0c;
constexpr std::int64_t kMaxClasses = 1'000'000;
constexpr std::uint64_t kBestGzipRatio = 1032;

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::size_t element_size = 1;
  std::vector<std::uint8_t> bytes;
};

std::uint32_t big_endian(std::span<const std::uint8_t> bytes) {
  std::uint32_t value = 0;
  for (const std::uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

bool read_exactly(InputFile& file, std::span<std::uint8_t> into) {
  return file.read({reinterpret_cast<char*>(into.data()), into.size()}) == into.size();
}

IdxArray read_array(const fs::path& path) {
  InputFile file{path};
  const auto fault = [&](const std::string& what) {
    return InputError{text(named(path), " ", what, "; download or copy it again")};
  };
  if (file.head().empty()) throw fault("is empty");
  if (!starts_like_idx(file.head())) throw fault("does not start as an IDX file does");
  const char type = file.head()[2];
  if (type != kUnsignedByte && type != kInt32) {
    throw InputError{
        text(named(path), " holds an IDX type other than unsigned bytes; convert it to values of 0 to 255")};
  }

  IdxArray array{.element_size = type == kInt32 ? 4U : 1U};
  std::array<std::uint8_t, 4> word{};
  read_exactly(file, word);
  std::uint64_t size = array.element_size;
  bool overflows = false;
  for (int dimensions = word[3]; dimensions > 0; --dimensions) {
    if (!read_exactly(file, word)) throw fault("is cut short within its header");
    array.shape.push_back(big_endian(word));
    overflows |= __builtin_mul_overflow(size, array.shape.back(), &size);
  }
  const std::string cut_short = text("is cut short: its header promises ", joined(array.shape, " x "), " values");
  std::error_code not_a_plain_file;
  if (overflows || size / kBestGzipRatio > fs::file_size(path, not_a_plain_file)) throw fault(cut_short);

  // Memory is touched only as data arrives, so a header that overstates the size wastes none.
  constexpr std::uint64_t kPiece = 16 << 20;
  array.bytes.reserve(std::min(size, 64 * kPiece));
  while (array.bytes.size() < size) {
    const std::size_t had = array.bytes.size();
    array.bytes.resize(std::min(size, had + kPiece));
    if (!read_exactly(file, std::span{array.bytes}.subspan(had))) throw fault(cut_short);
  }
  if (read_exactly(file, std::span{word}.first(1))) throw fault("is longer than its header says");
  return array;
}

// Maps each set to its file named <set><word>…: "train-images-idx3-ubyte.gz" belongs to the set "train-". An unpacked
// file sorts before its gzipped copy, and so is the one kept.
std::map<std::string, fs::path> sets_with(std::string_view word, const std::vector<fs::path>& files) {
  std::map<std::string, fs::path> sets;
  for (const fs::path& path : files) {
    std::string name = lower_case(path.filename());
    const std::size_t at = name.rfind(word);
    if (name.ends_with(".gz")) name.resize(name.size() - 3);
    const bool is_idx = name.ends_with("ubyte") || name.ends_with("-int") || name.ends_with(".idx") ||
                        name.ends_with("idx1") || name.ends_with("idx3") || name.ends_with(word);
    if (at != std::string::npos && is_idx) sets.emplace(name.substr(0, at), path);
  }
  return sets;
}

fs::path labels_beside(const fs::path& images_file) {
  const std::string name = lower_case(images_file.filename());
  const auto sets = sets_with("labels", list_folder(folder_of(images_file)).files);
  const auto found = sets.find(name.substr(0, name.rfind("images")));
  if (found != sets.end()) return found->second;
  throw InputError{text("there are no labels beside ", named(images_file),
                        "; the two files must be named as train-images-idx3-ubyte and train-labels-idx1-ubyte are")};
}

// QMNIST has a row of numbers for each image, of which the class is the first.
std::vector<std::int32_t> read_labels(const fs::path& path, std::int64_t images, const fs::path& images_file) {
  const IdxArray array = read_array(path);
  if (array.shape.size() > 2 || array.bytes.empty()) throw InputError{text(named(path), " does not hold labels")};
  if (array.shape[0] != images) {
    throw InputError{text(named(images_file), " has ", counted(images, "image"), " but ", named(path), " has ",
                          counted(array.shape[0], "label"), "; use the two files of one set")};
  }
  const std::size_t stride = array.bytes.size() / static_cast<std::size_t>(images);
  if (stride > 1 && array.element_size == 1) {
    throw InputError{text(named(path), " has several values for each image; one class number is needed")};
  }
  std::vector<std::int32_t> labels;
  for (std::size_t at = 0; at < array.bytes.size(); at += stride) {
    const std::uint32_t label = big_endian(std::span{array.bytes}.subspan(at, array.element_size));
    if (label >= kMaxClasses) {
      throw InputError{text(named(path), ": label ", labels.size() + 1, " is not a class from 0 to ", kMaxClasses - 1)};
    }
    labels.push_back(static_cast<std::int32_t>(label));
  }
  return labels;
}

}  // namespace

ImageFiles find_idx_files(const std::vector<fs::path>& files) {
  ImageFiles found;
  for (const auto& [set, path] : sets_with("images", files)) {
    const auto has = [name = std::string_view{set}](std::string_view word) {
      return name.find(word) != std::string::npos;
    };
    (!has("train") && (has("t10k") || has("test") || has("val")) ? found.eval : found.train).push_back(path);
  }
  for (const auto* several : {&found.train, &found.eval}) {
    if (several->size() > 1) {
      throw InputError{text(named(folder_of(several->front())), " holds several sets of images (", some_names(*several),
                            "); name one file with --data and one with --eval-data")};
    }
  }
  return found;
}

bool starts_like_idx(std::string_view head) {
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && head[2] >= kUnsignedByte && head[2] <= 0x0e &&
         head[3] >= 1 && head[3] <= 4;
}

LabelledImages read_idx(const fs::path& images_file) {
  IdxArray array = read_array(images_file);
  const std::vector<std::int64_t>& shape = array.shape;
  if (shape.size() < 3 || array.element_size != 1) {
    throw InputError{text(named(images_file),
                          " does not hold images; if these are the labels, name the images file, or the folder")};
  }
  if (array.bytes.empty()) throw InputError{text(named(images_file), " holds no images")};
  const std::int64_t channels = shape.size() == 4 ? shape[3] : 1;
  if (channels > 4) {
    throw InputError{text(named(images_file), " has the shape ", joined(shape, " x "),
                          "; the order must be image, row, column, channel, with at most 4 channels")};
  }
  Images images{.height = shape[1],
                .width = shape[2],
                .channels = channels,
                .pixels = std::move(array.bytes),
                .labels = read_labels(labels_beside(images_file), shape[0], images_file),
                .source = images_file};
  const std::int64_t classes = std::ranges::max(images.labels) + 1;
  return {.images = std::move(images), .classes = classes};
}

}  // namespace lockstep
