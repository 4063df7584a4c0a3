#include "zoo/vision/readers/images.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/input_file.h"
#include "zoo/vision/readers/cifar.h"
#include "zoo/vision/readers/folder_sets.h"
#include "zoo/vision/readers/idx.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Archives unpack into a folder of their own, and torchvision keeps its files two down, in FashionMNIST/raw.
constexpr int kFoldersDown = 2;

// Recognises a class folder from its first entries, so that a large one is not listed twice.
bool starts_with_images(const fs::path& folder) {
  constexpr int kEnough = 16;
  std::error_code problem;
  int seen = 0;
  for (fs::directory_iterator entry{folder, problem}; !problem && entry != end(entry); entry.increment(problem)) {
    if (std::ranges::count(kImageExtensions, lower_case(entry->path().extension())) == 0) return false;
    if (++seen == kEnough) return true;
  }
  return false;
}

void collect_sets(const fs::path& folder, int folders_down, std::vector<ImageFiles>& sets) {
  const FolderListing listing = list_folder(folder);
  const std::size_t had = sets.size();
  for (ImageFiles files : {find_idx_files(listing.files), find_cifar_files(listing.files)}) {
    if (!files.empty()) sets.push_back(std::move(files));
  }
  if (sets.size() > had || folders_down == 0) return;
  for (const fs::path& below : listing.folders) {
    if (!starts_with_images(below)) collect_sets(below, folders_down - 1, sets);
  }
}

[[noreturn]] void refuse_folder(const fs::path& folder) {
  const FolderListing listing = list_folder(folder);
  for (const fs::path& path : listing.files) {
    const std::string name = lower_case(path.filename());
    if (name.ends_with(".tar.gz") || name.ends_with(".tgz") || name.ends_with(".tar") || name.ends_with(".zip")) {
      throw InputError{text(named(folder), " holds no images, but the archive ", named(path.filename()),
                            "; unpack it first, with `", name.ends_with(".zip") ? "unzip" : "tar xf", "`")};
    }
    if (name == "data_batch_1" || name == "batches.meta" || name == "meta") {
      throw InputError{text(named(folder), " holds the Python version of CIFAR; download the binary version")};
    }
  }
  std::vector<fs::path> all = listing.files;
  all.insert(all.end(), listing.folders.begin(), listing.folders.end());
  throw InputError{text(named(folder), all.empty() ? " is empty" : " holds " + some_names(all),
                        "; images are read from a folder of JPEG or PNG files for each class, from IDX files such as "
                        "train-images-idx3-ubyte.gz, or from CIFAR binary files such as data_batch_1.bin")};
}

// The result is empty for a folder that has neither IDX nor CIFAR files.
ImageFiles locate(const fs::path& path, std::string_view flag) {
  if (path.empty()) throw InputError{text("no images are named; give a file or folder with ", flag)};
  if (!is_present(path)) throw InputError{text(named(path), " does not exist; check ", flag)};
  if (!is_folder(path)) {
    if (std::ranges::count(kImageExtensions, lower_case(path.extension())) == 0) return {.train = {path}};
    throw InputError{
        text(named(path), " is one picture; give ", flag, " the folder that holds a folder for each class")};
  }

  std::vector<ImageFiles> sets;
  collect_sets(path, kFoldersDown, sets);
  if (sets.empty()) return {};
  if (sets.size() == 1) return sets.front();
  std::vector<std::string> examples;
  examples.reserve(sets.size());
  for (const ImageFiles& set : sets) examples.push_back(named((set.train.empty() ? set.eval : set.train).front()));
  throw InputError{text(named(path), " holds several sets of images (", joined(examples), "); name one with ", flag)};
}

LabelledImages read_files(const std::vector<fs::path>& files) {
  const std::string name = lower_case(files.front().filename());
  // A CIFAR record can start with the same four bytes as an IDX header.
  const bool is_idx = name.find(".bin") == std::string::npos &&
                      (name.find("idx") != std::string::npos || starts_like_idx(InputFile{files.front()}.head()));
  return is_idx ? read_idx(files.front()) : read_cifar(files);
}

std::string shape_of(const Images& images) { return text(images.height, " x ", images.width, " x ", images.channels); }

void require_alike(const LabelledImages& train, const LabelledImages& eval) {
  const auto differ = [&](const std::string& theirs, const std::string& ours) {
    return InputError{text("the evaluation set ", in_quotes(eval.images.source), " has ", theirs,
                           ", and the training set ", in_quotes(train.images.source), " has ", ours,
                           "; name a matching set with --eval-data")};
  };
  if (shape_of(train.images) != shape_of(eval.images)) {
    throw differ("images of " + shape_of(eval.images), shape_of(train.images));
  }
  if (train.classes_are_fixed &&
      (eval.classes_are_fixed ? eval.classes != train.classes : eval.classes > train.classes)) {
    throw differ(text(eval.classes, " classes"), text(train.classes));
  }
}

[[noreturn]] void refuse_mixture(const ImageRequest& request) {
  throw InputError{text("--data ", in_quotes(request.data), " and --eval-data ", in_quotes(request.eval_data),
                        " must both be class folders, or both hold IDX or CIFAR binary files")};
}

ImageSets read_class_folders(const ImageRequest& request, Log& log) {
  std::optional<ClassFolderLayout> layout = find_class_folders(request.data, log);
  if (!layout) refuse_folder(request.data);
  if (!request.eval_data.empty()) {
    if (!locate(request.eval_data, "--eval-data").empty()) refuse_mixture(request);
    layout->eval = find_eval_folders(request.eval_data, log);
    if (!layout->eval) refuse_folder(request.eval_data);
  }
  return index_images(std::move(*layout), request, log);
}

}  // namespace

ImageSets read_image_sets(const ImageRequest& request, Log& log) {
  ImageFiles files = locate(request.data, "--data");
  if (files.empty()) return read_class_folders(request, log);
  if (files.train.empty()) {
    throw InputError{text(in_quotes(request.data), " holds a test set (", some_names(files.eval),
                          ") and no training set; add that, or name the file to train on with --data")};
  }
  if (!request.eval_data.empty()) {
    const ImageFiles named_files = locate(request.eval_data, "--eval-data");
    if (named_files.empty() && find_eval_folders(request.eval_data, log)) refuse_mixture(request);
    if (named_files.empty()) refuse_folder(request.eval_data);
    files.eval = named_files.eval.empty() ? named_files.train : named_files.eval;
  }

  LabelledImages train = read_files(files.train);
  ImageSets sets{.classes = train.classes, .class_names = train.class_names};
  if (!files.eval.empty()) {
    LabelledImages eval = read_files(files.eval);
    require_alike(train, eval);
    sets.classes = std::max(train.classes, eval.classes);
    sets.eval = std::move(eval.images);
  }
  sets.train = std::move(train.images);
  return sets;
}

}  // namespace lockstep
