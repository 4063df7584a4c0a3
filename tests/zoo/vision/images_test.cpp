#include "zoo/vision/readers/images.h"

#include <gtest/gtest.h>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/encodings.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using namespace std::string_literals;
using Labels = std::vector<std::int32_t>;

std::string idx(const std::vector<std::uint32_t>& shape, const std::string& values, char type = 0x08) {
  std::string bytes{0, 0, type, static_cast<char>(shape.size())};
  for (const std::uint32_t extent : shape) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(extent >> shift);
  }
  return bytes + values;
}

// Red is 'r' but for the second pixel, green is 'g' and blue is 'b'.
std::string cifar(const std::string& labels) {
  return labels + "rR" + std::string(1022, 'r') + std::string(1024, 'g') + std::string(1024, 'b');
}

class ImagesTest : public testing::Test {
 protected:
  void write_mnist(const std::string& set) {
    folder_.write(set + "-images-idx3-ubyte", idx({2, 2, 3}, "abcdefghijkl"));
    folder_.write(set + "-labels-idx1-ubyte", idx({2}, "\1\4"));
  }
  ImageSets read(const std::string& data = "", const std::string& eval = "") {
    SilentLog log;
    return read_image_sets({folder_.path(data), eval.empty() ? "" : folder_.path(eval)}, log);
  }
  std::string refusal(const std::string& data = "", const std::string& eval = "") {
    return refusal_of([&] { return read(data, eval); });
  }

  ScratchFolder folder_;
};

TEST_F(ImagesTest, ReadsAFolderOfIdxFiles) {
  write_mnist("MNIST/raw/train");
  folder_.write("MNIST/raw/train-images-idx3-ubyte.gz", "the unpacked twin is used");
  folder_.write("MNIST/raw/._train-images-idx3-ubyte", "left by macOS");
  folder_.write("MNIST/raw/t10k-images.idx3-ubyte.gz", gzipped(idx({1, 2, 3}, "mnopqr")));
  folder_.write("MNIST/raw/t10k-labels.idx1-ubyte.gz", gzipped(idx({1}, "\6")));
  for (const char* path : {"", "MNIST", "MNIST/raw/"}) {
    const ImageSets sets = read(path);
    EXPECT_EQ(std::string(sets.train.pixels.begin(), sets.train.pixels.end()), "abcdefghijkl");
    EXPECT_EQ(text(sets.train.height, sets.train.width, sets.train.channels), "231");
    EXPECT_EQ(sets.train.labels, (Labels{1, 4}));
    EXPECT_EQ(sets.eval.value().labels, Labels{6});
    EXPECT_EQ(sets.classes, 7);
  }
  EXPECT_FALSE(read("MNIST/raw/train-images-idx3-ubyte").eval);
  EXPECT_EQ(read("MNIST/raw/train-images-idx3-ubyte", "MNIST").eval.value().labels, Labels{6});
}

TEST_F(ImagesTest, ReadsColourImagesAndWideLabels) {
  folder_.write("qmnist-train-images-idx4-ubyte", idx({1, 1, 2, 3}, "rgbrgb"));
  folder_.write("qmnist-train-labels-idx2-int", idx({1, 2}, "\0\0\1\2\0\0\0\7"s, 0x0c));
  EXPECT_EQ(read().train.channels, 3);
  EXPECT_EQ(read().train.labels, Labels{258});
}

TEST_F(ImagesTest, SaysWhatIsWrongWithIdxFiles) {
  const std::string whole = gzipped(idx({2, 2, 3}, "abcdefghijkl"));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"hello", "does not start as an IDX file"},
      {idx({2, 2, 3}, "").substr(0, 9), "cut short within its header"},
      {idx({2, 2, 3}, "abc"), "cut short: its header promises 2 x 2 x 3"},
      {idx({~0U, ~0U, ~0U}, "abc"), "cut short"},
      {gzipped(idx({1U << 30, 28, 28}, "abc")), "cut short"},
      {whole.substr(0, whole.size() - 3), "gzip file that is cut short"},
      {idx({2, 1, 1}, "abc"), "longer than its header"},
      {idx({0, 28, 28}, ""), "holds no images"},
      {idx({3, 1, 1}, "abc"), "has 2 labels"},
      {idx({2}, "ab"), "name the images file"},
      {idx({2, 1, 1}, "12345678", 0x0d), "unsigned bytes"},
  };
  write_mnist("train");
  for (const auto& [bytes, expected] : cases) {
    const std::string path = folder_.write("train-images-idx3-ubyte", bytes);
    EXPECT_TRUE(mentions(refusal(), {path, expected}));
  }
  write_mnist("train");
  std::filesystem::remove(folder_.path("train-labels-idx1-ubyte"));
  EXPECT_TRUE(mentions(refusal(), {"no labels beside"}));
}

TEST_F(ImagesTest, AnyEditOfAnIdxFileIsRefusedOrConsistent) {
  write_mnist("train");
  const std::string whole = folder_.read("train-images-idx3-ubyte");
  Random random{3};
  for (int round = 0; round < 500; ++round) {
    std::string edited = whole;
    for (int edit = 0; edit < 2; ++edit) {
      edited[static_cast<std::size_t>(random.below(std::ssize(whole)))] =
          static_cast<char>(random.below(round % 2 == 0 ? 7 : 256));
    }
    folder_.write("train-images-idx3-ubyte", edited);
    try {
      const Images images = read().train;
      ASSERT_EQ(std::ssize(images.pixels), std::ssize(images.labels) * images.height * images.width * images.channels);
    } catch (const InputError& error) {
      ASSERT_TRUE(mentions(error.what(), {"train-images"}));
    }
  }
}

TEST_F(ImagesTest, ReadsCifar10) {
  folder_.write("cifar/data_batch_1.bin", cifar("\3") + cifar("\0"s));
  folder_.write("cifar/data_batch_2.bin.gz", gzipped(cifar("\7")));
  folder_.write("cifar/test_batch.bin", cifar("\1"));
  folder_.write("cifar/batches.meta.txt", "a\r\nb\r\nc\r\nd\r\ne\r\nf\r\ng\r\nh\r\ni\r\nj\r\n\r\n");
  const ImageSets sets = read();
  EXPECT_EQ(sets.train.labels, (Labels{3, 0, 7}));
  EXPECT_EQ(sets.train.pixels.size(), 3U * 3072);
  EXPECT_EQ(std::string(sets.train.pixels.begin() + 6144, sets.train.pixels.begin() + 6153), "rgbRgbrgb");
  EXPECT_EQ(sets.eval.value().labels, Labels{1});
  EXPECT_EQ(sets.classes, 10);
  EXPECT_EQ(joined(sets.class_names, ""), "abcdefghij");
  EXPECT_EQ(read("cifar/test_batch.bin").train.labels, Labels{1});
}

TEST_F(ImagesTest, ReadsTheFineLabelsOfCifar100) {
  folder_.write("train.bin", cifar("\2\143") + cifar("\23\1"));
  EXPECT_EQ(read().train.labels, (Labels{99, 1}));
  EXPECT_EQ(read().classes, 100);
}

TEST_F(ImagesTest, AnyCutOrRelabellingOfACifarFileIsRefusedOrConsistent) {
  Random random{4};
  int accepted = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string record = cifar(round % 2 == 0 ? "\1" : "\1\1");
    std::string edited = text(record, record, record);
    edited[(random.below(3) * record.size()) + random.below(2)] =
        static_cast<char>(random.below(1 + random.below(256)));
    if (round % 3 == 0) edited.resize(random.below(std::ssize(edited)));
    folder_.write("train.bin", edited);
    try {
      const ImageSets sets = read();
      ASSERT_EQ(sets.train.pixels.size(), sets.train.labels.size() * 3072);
      for (const std::int32_t label : sets.train.labels) ASSERT_LT(label, sets.classes);
      ++accepted;
    } catch (const InputError& error) {
      ASSERT_TRUE(mentions(error.what(), {"train.bin"}));
    }
  }
  EXPECT_GT(accepted, 50);
}

TEST_F(ImagesTest, SaysWhatIsWrongWithCifarFiles) {
  folder_.write("data_batch_1.bin", cifar("\1") + cifar("\1").substr(0, 1000));
  EXPECT_TRUE(mentions(refusal(), {"data_batch_1.bin", "cut short within record 2"}));
  folder_.write("data_batch_1.bin", cifar("\1") + cifar("\77"));
  EXPECT_TRUE(mentions(refusal(), {"no valid label in record 2"}));
  folder_.write("data_batch_1.bin", "");
  EXPECT_TRUE(mentions(refusal(), {"is empty"}));
  folder_.write("data_batch_1.bin", cifar("\1"));
  folder_.write("other/test.bin", cifar("\1\1"));
  EXPECT_TRUE(mentions(refusal("", "other"), {"100 classes", "--eval-data"}));
  write_mnist("mnist/t10k");
  EXPECT_TRUE(mentions(refusal("", "mnist"), {"2 x 3 x 1", "32 x 32 x 3"}));
  folder_.write("data_batch_3.bin", cifar("\1"));
  EXPECT_TRUE(mentions(refusal(), {"lacks data_batch_2.bin"}));
}

TEST_F(ImagesTest, SaysWhatToDoAboutTheWrongPath) {
  EXPECT_TRUE(mentions(refusal(), {"is empty", "IDX"}));
  EXPECT_TRUE(mentions(refusal("absent"), {"does not exist", "--data"}));
  folder_.write("packed/cifar.tar.gz", gzipped(std::string(257, 'x') + "ustar" + std::string(300, '\0')));
  EXPECT_TRUE(mentions(refusal("packed"), {"cifar.tar.gz", "tar xf"}));
  EXPECT_TRUE(mentions(refusal("packed/cifar.tar.gz"), {"tar xf"}));
  folder_.write("python/data_batch_1", "\x80\x02}");
  EXPECT_TRUE(mentions(refusal("python"), {"binary version"}));
  EXPECT_TRUE(mentions(refusal("python/data_batch_1"), {"binary version"}));
  write_mnist("emnist/emnist-digits-test");
  EXPECT_TRUE(mentions(refusal("emnist"), {"no training set"}));
  write_mnist("emnist/emnist-digits-train");
  write_mnist("emnist/emnist-letters-train");
  EXPECT_TRUE(mentions(refusal("emnist"), {"several sets", "emnist-letters-train"}));
}

}  // namespace
}  // namespace lockstep
