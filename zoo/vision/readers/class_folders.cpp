#include "zoo/vision/readers/class_folders.h"

#include <algorithm>
#include <span>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

using Words = std::initializer_list<std::string_view>;

constexpr std::size_t kDeepest = 12;
constexpr std::array kOtherExtensions{".avif", ".bmp", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"};

// A folder that has images in it or below it.
struct ImageTree {
  fs::path path;
  std::vector<std::string> images;
  std::vector<ImageTree> branches;

  [[nodiscard]] bool empty() const { return images.empty() && branches.empty(); }
};

class FolderWalk {
 public:
  explicit FolderWalk(Log& log) : log_(log) {}

  ImageTree from(const fs::path& root) {
    ImageTree tree = visit(root);
    if (others_ == 0) return tree;
    const std::string found = text(named(root), " holds ", counted(others_, "picture"),
                                   " of a kind that is not read, such as ", named(first_other_));
    if (tree.empty()) throw InputError{found + "; convert them to JPEG or PNG"};
    log_.warn(found + "; only JPEG and PNG are used");
    return tree;
  }

 private:
  ImageTree visit(const fs::path& folder) {
    ImageTree tree{.path = folder};
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    // A symbolic link forms a cycle.
    if (above_.size() > kDeepest || std::ranges::count(above_, real) > 0) return tree;
    const FolderListing listing = list_folder(folder);
    for (const fs::path& file : listing.files) {
      const std::string extension = lower_case(file.extension());
      if (std::ranges::count(kImageExtensions, extension) > 0) tree.images.push_back(file);
      if (std::ranges::count(kOtherExtensions, extension) > 0 && ++others_ == 1) first_other_ = file;
    }
    show_progress(std::ssize(tree.images));

    above_.push_back(real);
    for (const fs::path& below : listing.folders) {
      if (below.filename() == "@eaDir") continue;  // A Synology NAS keeps thumbnails there.
      if (ImageTree branch = visit(below); !branch.empty()) tree.branches.push_back(std::move(branch));
    }
    above_.pop_back();
    return tree;
  }

  void show_progress(std::int64_t more) {
    constexpr double kSilence = 5;
    images_ += more;
    if (since_shown_.seconds() < kSilence) return;
    since_shown_.lap();
    log_.info(text("Listing folders: ", counted(images_, "picture"), " so far"));
  }

  Log& log_;
  std::vector<fs::path> above_;
  Stopwatch since_shown_;
  std::int64_t images_ = 0;
  std::int64_t others_ = 0;
  fs::path first_other_;
};

// Archives unpack into a folder of their own, often one inside another.
ImageTree& unwrapped(ImageTree& tree) {
  return tree.branches.size() == 1 && !tree.branches.front().branches.empty() ? unwrapped(tree.branches.front()) : tree;
}

// Whether one of the words is a whole run of letters in the folder's name, as "train" is in "seg_train".
bool is_named(const ImageTree& tree, Words words) {
  std::string name = " " + lower_case(tree.path.filename()) + " ";
  std::ranges::replace_if(name, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return name.find(text(" ", word, " ")) != name.npos; });
}

// Finds a part such as train/. It must have class folders below it, which tells it from a class that is named "train".
ImageTree* find_part(ImageTree& tree, Words words) {
  ImageTree* found = nullptr;
  for (ImageTree& branch : tree.branches) {
    if (!is_named(branch, words) || unwrapped(branch).branches.size() < 2) continue;
    if (found != nullptr) {
      throw InputError{text(named(tree.path), " holds both ", named(found->path.filename()), " and ",
                            named(branch.path.filename()), "; name one folder with --data and one with --eval-data")};
    }
    found = &branch;
  }
  return found;
}

ImageTree* find_train_part(ImageTree& tree) { return find_part(tree, {"train", "training", "trainset"}); }

ImageTree* find_eval_part(ImageTree& tree) {
  ImageTree* const validation = find_part(tree, {"val", "valid", "validation", "dev", "eval", "evaluation"});
  return validation != nullptr ? validation : find_part(tree, {"test", "testing", "testset"});
}

void gather(ImageTree& tree, std::vector<std::string>& paths) {
  std::ranges::move(tree.images, std::back_inserter(paths));
  for (ImageTree& branch : tree.branches) gather(branch, paths);
}

ClassFolders classes_in(ImageTree& tree, std::size_t min_classes, Log& log) {
  if (tree.branches.size() < min_classes) {
    throw InputError{text(named(tree.path), " has pictures in ", counted(std::ssize(tree.branches), "subfolder"),
                          "; put those of each class in a folder of its own, as in cats/1.jpg and dogs/1.jpg, and name "
                          "the folder above those")};
  }
  if (!tree.images.empty()) {
    log.warn(text(named(tree.path), " has ", counted(std::ssize(tree.images), "picture"),
                  " outside its class folders, such as ", named(tree.images.front()), "; they are not used"));
  }
  ClassFolders folders{.parent = tree.path};
  for (ImageTree& branch : tree.branches) {
    gather(branch, folders.classes.emplace_back(ClassFolder{.name = branch.path.filename()}).paths);
  }
  return folders;
}

}  // namespace

std::optional<ClassFolderLayout> find_class_folders(const fs::path& folder, Log& log) {
  ImageTree whole = FolderWalk{log}.from(folder);
  if (whole.empty()) return std::nullopt;
  ImageTree& top = unwrapped(whole);
  ImageTree* const train = find_train_part(top);
  if (train == nullptr) {
    const auto has = [&](Words words) {
      return std::ranges::any_of(top.branches, [&](const ImageTree& branch) { return is_named(branch, words); });
    };
    if (has({"train", "training"}) && has({"val", "valid", "validation", "test", "testing"})) {
      throw InputError{
          text(named(top.path),
               " has folders for training and testing, but no classes in them; put the "
               "pictures of each class in a folder of its own, as in train/cats/1.jpg and train/dogs/1.jpg")};
    }
    return ClassFolderLayout{.train = classes_in(top, 2, log)};
  }

  ImageTree* const eval = find_eval_part(top);
  std::vector<fs::path> unused;
  for (const ImageTree& branch : top.branches) {
    if (&branch != train && &branch != eval) unused.push_back(branch.path);
  }
  if (!unused.empty()) {
    log.info(text("The classes are the folders in ", named(train->path), ". Not used: ", some_names(unused), "."));
  }
  ClassFolderLayout layout{.train = classes_in(unwrapped(*train), 2, log)};
  if (eval != nullptr && eval != train) layout.eval = classes_in(unwrapped(*eval), 1, log);
  return layout;
}

std::optional<ClassFolders> find_eval_folders(const fs::path& folder, Log& log) {
  ImageTree whole = FolderWalk{log}.from(folder);
  if (whole.empty()) return std::nullopt;
  ImageTree& top = unwrapped(whole);
  ImageTree* const eval = find_eval_part(top);
  return classes_in(eval != nullptr ? unwrapped(*eval) : top, 1, log);
}

}  // namespace lockstep
