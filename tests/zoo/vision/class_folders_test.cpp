#include <gtest/gtest.h>
#include <png.h>

#include <array>

#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "zoo/vision/readers/images.h"

namespace lockstep {
namespace {

std::string one_pixel_png() {
  png_image image{.version = PNG_IMAGE_VERSION, .width = 1, .height = 1, .format = PNG_FORMAT_GRAY};
  std::array<char, 256> buffer{};
  png_alloc_size_t size = buffer.size();
  png_image_write_to_memory(&image, buffer.data(), &size, 0, "x", 0, nullptr);
  return {buffer.data(), size};
}

class ClassFoldersTest : public testing::Test {
 protected:
  void write(std::initializer_list<const char*> names) {
    for (const char* name : names) folder_.write(name, one_pixel_png());
  }
  ImageSets read(const std::string& data = "", const std::string& eval = "", double max_bad_share = 0.05) {
    return read_image_sets({folder_.path(data), eval.empty() ? "" : folder_.path(eval), cache_.path(), max_bad_share},
                           log_);
  }
  // The class names, the training labels and the evaluation labels.
  std::string outline(const std::string& data = "", const std::string& eval = "") {
    const ImageSets sets = read(data, eval);
    return text(joined(sets.class_names, ","), " ", joined(sets.train.labels, ""),
                sets.eval ? " " + joined(sets.eval->labels, "") : "");
  }
  std::string refusal(const std::string& data = "", const std::string& eval = "") {
    return refusal_of([&] { return read(data, eval); });
  }

  ScratchFolder folder_;
  ScratchFolder cache_;
  RecordingLog log_;
};

TEST_F(ClassFoldersTest, TakesImagesAtAnyDepthAndNothingElse) {
  write({"dog/1.PNG", "dog/2019/may/2.jpeg", "Éléphant d'Asie/1.JPG", "cat/1.png", "cat/._1.png", "__MACOSX/cat/1.png",
         ".ipynb_checkpoints/1.png", "cat/@eaDir/1.png", "cat/2.webp", "logo.png"});
  for (const char* stray : {".DS_Store", "cat/Thumbs.db", "cat/1.xml", "notes/README.txt"}) folder_.write(stray, "x");
  std::filesystem::create_directory_symlink("..", folder_.path("dog/up"));
  EXPECT_EQ(outline(), "cat,dog,Éléphant d'Asie 0112");
  EXPECT_TRUE(mentions(log_.lines(), {"2.webp", "logo.png"}));
}

TEST_F(ClassFoldersTest, TrainingAndEvaluationPartsShareTheirLabels) {
  write({"pets/pets/Train/a/1.png", "pets/pets/Train/b/1.png", "pets/pets/Train/c/1.png", "pets/pets/test/1.png"});
  EXPECT_EQ(outline(), "a,b,c 012");
  EXPECT_TRUE(mentions(log_.lines(), {"Not used: 'test'"}));
  write({"pets/pets/test/a/1.png", "pets/pets/test/c/1.png"});
  EXPECT_EQ(outline(), "a,b,c 012 02");
  write({"pets/pets/seg_val/seg_val/b/1.png", "pets/pets/seg_val/seg_val/c/1.png"});
  EXPECT_EQ(outline(), "a,b,c 012 12");
  EXPECT_EQ(outline("pets/pets/Train/", "pets/pets/test"), "a,b,c 012 02");
  EXPECT_EQ(outline("pets/pets/Train", "pets"), "a,b,c 012 12");
}

TEST_F(ClassFoldersTest, AClassMayBeCalledTrain) {
  write({"bus/1.png", "train/1.png", "train/steam/1.png"});
  EXPECT_EQ(outline(), "bus,train 011");
}

TEST_F(ClassFoldersTest, SkipsBadFilesUpToTheShare) {
  write({"a/1.png", "b/1.png"});
  folder_.write("a/2.png", "<html>Not found</html>");
  EXPECT_EQ(read().skipped, 1);
  EXPECT_TRUE(mentions(log_.lines(), {"a/2.png': the file is a web page"}));
  folder_.write("b/2.png", "");
  EXPECT_TRUE(mentions(refusal(), {"2 of 4 pictures", "--max-bad-share"}));
  EXPECT_EQ(joined(read("", "", 0.5).train.labels, ""), "01");
}

TEST_F(ClassFoldersTest, TheFingerprintDependsOnTheFilesAndNotOnTheirLocation) {
  write({"here/a/1.png", "here/b/1.png", "there/a/1.png", "there/b/1.png"});
  EXPECT_EQ(read("here").train.files.fingerprint, read("there/").train.files.fingerprint);
  folder_.write("there/b/1.png", one_pixel_png() + "more");
  EXPECT_NE(read("here").train.files.fingerprint, read("there").train.files.fingerprint);
}

TEST_F(ClassFoldersTest, SaysWhatToDoAboutOtherLayouts) {
  write({"flat/1.png", "one/a/1.png", "two/a/1.png", "two/b/1.png", "other/c/1.png", "bare/train/1.png",
         "bare/test/1.png", "gifs/a/1.gif", "both/train/a/1.png", "both/train/b/1.png", "both/train_2/a/1.png",
         "both/train_2/b/1.png"});
  EXPECT_TRUE(mentions(refusal("flat"), {"0 subfolders", "folder of its own"}));
  EXPECT_TRUE(mentions(refusal("flat/1.png"), {"is one picture"}));
  EXPECT_TRUE(mentions(refusal("one"), {"1 subfolder"}));
  EXPECT_TRUE(mentions(refusal("two", "other"), {"has the class 'c'"}));
  EXPECT_TRUE(mentions(refusal("bare"), {"no classes in them"}));
  EXPECT_TRUE(mentions(refusal("gifs"), {"1.gif", "convert"}));
  EXPECT_TRUE(mentions(refusal("both"), {"both 'train' and 'train_2'"}));
  folder_.write("cifar/data_batch_1.bin", std::string(3073, '\1'));
  EXPECT_TRUE(mentions(refusal("two", "cifar"), {"must both be"}));
  EXPECT_TRUE(mentions(refusal("cifar", "two"), {"must both be"}));
}

}  // namespace
}  // namespace lockstep
