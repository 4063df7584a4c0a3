#include "zoo/vision/readers/folder_sets.h"

#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/task/bad_sample.h"
#include "zoo/common/file_index.h"

namespace lockstep {
namespace {

Images index_set(ClassFolders folders, const std::vector<std::string>& class_names, const ImageRequest& request,
                 std::vector<std::string>& faults, Log& log) {
  std::vector<std::string> paths;
  std::vector<std::int32_t> labels;
  for (ClassFolder& folder : folders.classes) {
    const auto known = std::ranges::lower_bound(class_names, folder.name);
    if (known == class_names.end() || *known != folder.name) {
      throw InputError{text("the evaluation set ", named(folders.parent), " has the class ", in_quotes(folder.name),
                            ", and the training set does not; rename or remove that folder, or check --eval-data")};
    }
    labels.insert(labels.end(), folder.paths.size(), static_cast<std::int32_t>(known - class_names.begin()));
    std::ranges::move(folder.paths, std::back_inserter(paths));
  }
  const auto index = index_files<ImageSize>(
      {.kind = "pictures-1", .source = folders.parent, .files = paths, .cache = request.cache},
      [](const std::string& path) { return open_image(path)->size(); }, log);

  Images images{.channels = RgbImage::kChannels, .source = folders.parent};
  ImagesOnDisk& files = images.files;
  const std::size_t prefix = (folders.parent / "").native().size();
  for (std::size_t at = 0; at < paths.size(); ++at) {
    const auto& [size, fault, bytes] = index[at];
    if (!fault.empty()) {
      faults.push_back(text(in_quotes(paths[at]), ": ", fault));
      continue;
    }
    const std::string_view name = std::string_view{paths[at]}.substr(prefix);
    files.fingerprint =
        derive_seed(files.fingerprint, XXH3_64bits(name.data(), name.size()), bytes, size.height, size.width);
    files.paths.push_back(std::move(paths[at]));
    files.sizes.push_back(size);
    images.labels.push_back(labels[at]);
  }
  if (images.labels.empty()) {
    throw InputError{text("no picture in ", named(folders.parent), " can be used. The last is ", faults.back())};
  }
  return images;
}

void report(const std::vector<std::string>& faults, std::int64_t good, double max_share, Log& log) {
  constexpr std::int64_t kMaxNamed = 10;
  const std::int64_t bad = std::ssize(faults);
  const std::string share = text(bad, " of ", counted(good + bad, "picture"));
  const bool refused = too_many_are_bad(bad, good + bad, max_share);
  for (std::int64_t at = 0; at < bad; ++at) {
    log.write(at < kMaxNamed ? Severity::kWarning : Severity::kDetail, faults[at] + (refused ? "" : "; it is skipped"));
  }
  if (refused) {
    throw InputError{text(share, " cannot be used, which is over the limit of ", max_share * 100,
                          "%; mend or remove them, or raise --max-bad-share. The first is ", faults.front())};
  }
  if (bad > kMaxNamed) log.warn(text(share, " are skipped; --verbose names them all"));
}

}  // namespace

ImageSets index_images(ClassFolderLayout layout, const ImageRequest& request, Log& log) {
  ImageSets sets{.classes = std::ssize(layout.train.classes)};
  for (const ClassFolder& folder : layout.train.classes) sets.class_names.push_back(folder.name);
  std::vector<std::string> faults;
  sets.train = index_set(std::move(layout.train), sets.class_names, request, faults, log);
  if (layout.eval) sets.eval = index_set(std::move(*layout.eval), sets.class_names, request, faults, log);
  sets.skipped = std::ssize(faults);
  const std::int64_t for_eval = sets.eval ? std::ssize(sets.eval->labels) : 0;
  report(faults, std::ssize(sets.train.labels) + for_eval, request.max_bad_share, log);
  log.info(text("Found ", counted(std::ssize(sets.train.labels), "picture"), " of ", sets.classes, " classes in ",
                in_quotes(sets.train.source),
                sets.eval ? text(", and ", for_eval, " for evaluation in ", in_quotes(sets.eval->source)) : "", "."));
  return sets;
}

}  // namespace lockstep
