#include "zoo/vision/readers/cifar.h"

#include <array>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/line_reader.h"
#include "zoo/common/table_row.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kSide = 32;
constexpr std::size_t kChannels = 3;
constexpr std::size_t kPlane = kSide * kSide;

struct CifarVariant {
  std::string_view name;
  std::size_t label_bytes;
  std::int64_t classes;
  std::string_view names_file;

  [[nodiscard]] std::size_t record_bytes() const { return label_bytes + kChannels * kPlane; }
  [[nodiscard]] std::uint8_t label_at(std::string_view bytes, std::size_t record) const {
    return static_cast<std::uint8_t>(bytes[record + label_bytes - 1]);
  }

  // Counts the leading whole records whose labels are valid in this variant.
  [[nodiscard]] std::size_t plausible_records(std::string_view bytes) const {
    std::size_t count = 0;
    while ((count + 1) * record_bytes() <= bytes.size() && label_at(bytes, count * record_bytes()) < classes) ++count;
    return count;
  }
};

constexpr std::array kVariants{CifarVariant{"CIFAR-10", 1, 10, "batches.meta.txt"},
                               CifarVariant{"CIFAR-100", 2, 100, "fine_label_names.txt"}};

std::string read_whole(const fs::path& path) {
  constexpr std::size_t kPiece = 4 << 20;
  InputFile file{path};
  std::string bytes;
  for (std::size_t had = 0; had == bytes.size(); had += kPiece) {
    bytes.resize(had + kPiece);
    bytes.resize(had + file.read(std::span{bytes}.subspan(had)));
    // A large file of some other kind is not worth reading to its end.
    if (had == 0 && kVariants[0].plausible_records(bytes) + kVariants[1].plausible_records(bytes) < 100) break;
  }
  return bytes;
}

// The files have no header, so the variant is inferred from their size and labels.
const CifarVariant& variant_of(std::string_view bytes, const fs::path& path) {
  if (bytes.empty()) throw InputError{text(named(path), " is empty; download or copy it again")};
  for (const CifarVariant& variant : kVariants) {
    if (variant.plausible_records(bytes) * variant.record_bytes() == bytes.size()) return variant;
  }
  if (bytes.starts_with('\x80')) {
    throw InputError{text(named(path), " is a Python pickle; download the binary version of CIFAR")};
  }
  if (lower_case(path.filename()).find(".bin") == std::string::npos) {
    throw InputError{
        text(named(path), " is neither an IDX nor a CIFAR binary file; docs/reference/data.md lists what can be read")};
  }
  const CifarVariant& likely =
      kVariants[kVariants[1].plausible_records(bytes) > kVariants[0].plausible_records(bytes) &&
                        !lower_case(path.filename()).starts_with("data_batch")
                    ? 1
                    : 0];
  const std::size_t good = likely.plausible_records(bytes);
  const bool cut = (good + 1) * likely.record_bytes() > bytes.size();
  throw InputError{text(named(path), cut ? " is cut short within record " : " has no valid label in record ", good + 1,
                        " (", likely.name, " records have ", likely.record_bytes(),
                        " bytes); download or copy it again")};
}

void append_records(std::string_view bytes, const CifarVariant& variant, Images& images) {
  std::size_t to = images.pixels.size();
  images.pixels.resize(to + bytes.size() / variant.record_bytes() * kChannels * kPlane);
  std::uint8_t* const pixels = images.pixels.data();
  for (std::size_t record = 0; record < bytes.size(); record += variant.record_bytes()) {
    images.labels.push_back(variant.label_at(bytes, record));
    const char* planes = bytes.data() + record + variant.label_bytes;
    for (std::size_t pixel = 0; pixel < kPlane; ++pixel) {
      for (std::size_t channel = 0; channel < kChannels; ++channel) {
        pixels[to++] = static_cast<std::uint8_t>(planes[channel * kPlane + pixel]);
      }
    }
  }
}

std::vector<std::string> read_class_names(const fs::path& folder, const CifarVariant& variant) {
  const fs::path path = folder / variant.names_file;
  std::vector<std::string> names;
  if (!is_present(path)) return names;
  LineReader lines{{path}};
  while (const auto line = lines.next()) {
    if (!trimmed(*line).empty()) names.emplace_back(trimmed(*line));
  }
  if (std::ssize(names) != variant.classes) {
    throw InputError{text(named(path), " has ", counted(std::ssize(names), "name"), " for the ", variant.classes,
                          " classes of ", variant.name, "; give one a line, or remove the file")};
  }
  return names;
}

}  // namespace

ImageFiles find_cifar_files(const std::vector<fs::path>& files) {
  constexpr std::string_view kBatch = "data_batch_";
  ImageFiles found;
  std::map<int, fs::path> batches;  // An unpacked file sorts before its gzipped copy, and so is the one kept.
  for (const fs::path& path : files) {
    std::string name = lower_case(path.filename());
    if (name.ends_with(".gz")) name.resize(name.size() - 3);
    if ((name == "test_batch.bin" || name == "test.bin") && found.eval.empty()) found.eval = {path};
    if (name == "train.bin") batches.emplace(1, path);
    int number = 0;
    if (name.starts_with(kBatch) &&
        std::from_chars(name.data() + kBatch.size(), name.data() + name.size(), number).ptr ==
            std::string_view{".bin"}) {
      batches.emplace(number, path);
    }
  }
  for (const auto& [number, path] : batches) {
    if (!found.train.empty() && !batches.contains(number - 1)) {
      throw InputError{text(named(folder_of(path)), " lacks ", kBatch, number - 1, ".bin; unpack the archive again")};
    }
    found.train.push_back(path);
  }
  return found;
}

LabelledImages read_cifar(const std::vector<fs::path>& files) {
  const fs::path folder = folder_of(files.front());
  Images images{
      .height = kSide, .width = kSide, .channels = kChannels, .source = files.size() == 1 ? files[0] : folder};
  const CifarVariant* first = nullptr;
  for (const fs::path& path : files) {
    const std::string bytes = read_whole(path);
    const CifarVariant& variant = variant_of(bytes, path);
    if (first == nullptr) {
      first = &variant;
      images.pixels.reserve(bytes.size() * files.size());
    } else if (first != &variant) {
      throw InputError{text(named(path), " is of ", variant.name, " and ", named(files.front()), " of ", first->name,
                            "; keep them in separate folders")};
    }
    append_records(bytes, variant, images);
  }
  return {std::move(images), first->classes, true, read_class_names(folder, *first)};
}

}  // namespace lockstep
