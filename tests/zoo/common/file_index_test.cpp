#include "zoo/common/file_index.h"

#include <gtest/gtest.h>

#include <atomic>
#include <future>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "zoo/common/index_cache.h"

namespace lockstep {
namespace {

class FileIndexTest : public testing::Test {
 protected:
  FileIndexTest() {
    for (int number = 0; number < 200; ++number) files_.push_back(folder_.write(text("data/", number), text(number)));
  }

  // A file's metadata is the number that it holds.
  std::vector<Indexed<int>> index(const std::string& cache = "cache") {
    const auto probe = [&](const std::string& path) {
      ++opened_;
      int number = 0;
      if (!(std::ifstream{path} >> number)) throw InputError{"it is no number"};
      return number;
    };
    return index_files<int>({"numbers-1", folder_.path("data"), files_, folder_.path(cache)}, probe, log_);
  }

  std::string cache_file() { return "cache/" + *folder_.names("cache").begin(); }

  ScratchFolder folder_;
  std::vector<std::string> files_;
  std::atomic<int> opened_ = 0;
  RecordingLog log_;
};

TEST_F(FileIndexTest, ConcurrentRanksOpenEachFileOnce) {
  std::vector<std::future<std::vector<Indexed<int>>>> ranks(4);
  for (auto& rank : ranks) rank = std::async(std::launch::async, [&] { return index(); });
  for (auto& rank : ranks) {
    const std::vector<Indexed<int>> entries = rank.get();
    for (int number = 0; number < 200; ++number) ASSERT_EQ(entries.at(number).metadata, number);
  }
  EXPECT_EQ(opened_, 200);
}

TEST_F(FileIndexTest, OpensAgainOnlyWhatHasChanged) {
  index();
  const auto when = std::filesystem::last_write_time(files_[7]);
  std::filesystem::last_write_time(folder_.write("data/7", "9"), when - std::chrono::hours{1});
  files_.push_back(folder_.write("data/new", "1000"));
  for (std::string& file : files_) file.insert(0, "/.");
  const auto entries = index();
  EXPECT_EQ(entries[7].metadata, 9);
  EXPECT_EQ(entries.back().metadata, 1000);
  EXPECT_EQ(opened_, 202);
}

TEST_F(FileIndexTest, ReportsAndCachesFaults) {
  folder_.write("data/1", "");
  folder_.write("data/2", "two");
  std::filesystem::remove(files_[3]);
  files_[4] = folder_.path("data/");
  for (int round = 0; round < 2; ++round) {
    const auto entries = index();
    EXPECT_EQ(text(entries[0].fault, "|", entries[1].fault, "|", entries[2].fault, "|", entries[3].fault, "|",
                   entries[4].fault),
              "|the file is empty|it is no number|the file is missing|it is a folder");
  }
  EXPECT_EQ(opened_, 197);
}

TEST_F(FileIndexTest, ASystemErrorIsNotCachedAsABadFile) {
  const auto fail = [](const std::string& /*path*/) -> int { throw std::runtime_error{"the disk is failing"}; };
  EXPECT_THROW(index_files<int>({"numbers-1", folder_.path("data"), files_, folder_.path("cache")}, fail, log_),
               std::runtime_error);
  EXPECT_EQ(index()[5].metadata, 5);
}

TEST_F(FileIndexTest, WorksWithoutAWritableCache) {
  EXPECT_EQ(index("data/0/under-a-file")[5].metadata, 5);
  EXPECT_TRUE(mentions(log_.lines(), {"not kept", "--cache"}));
  const FileSizeLimit full_disk{100};
  EXPECT_EQ(index()[5].metadata, 5);
  EXPECT_EQ(folder_.names("data").size(), 200U);
}

TEST_F(FileIndexTest, RebuildsADamagedCache) {
  index();
  Random random{1};
  for (int round = 0; round < 10; ++round) {
    std::string bytes = folder_.read(cache_file());
    const std::int64_t at = random.below(std::ssize(bytes));
    bytes[at] = static_cast<char>(~bytes[at]);
    folder_.write(cache_file(), round % 2 == 0 ? bytes : bytes.substr(0, at));
    opened_ = 0;
    EXPECT_EQ(index()[199].metadata, 199);
    index();
    EXPECT_EQ(opened_, 200);
  }
}

TEST(IndexCacheTest, RecordsRoundTripUnlessTheirSizeIsWrong) {
  Random random{2};
  for (int round = 0; round < 200; ++round) {
    IndexRecords records{{0, {false, "fact"}}};
    for (std::int64_t more = random.below(20); more > 0; --more) {
      const bool bad = random.below(3) == 0;
      records[random.next()] = {bad, std::string(bad ? 1 + random.below(300) : 4, static_cast<char>(random.next()))};
    }
    ASSERT_TRUE(decode_index(encode_index(records), 4) == records);
    ASSERT_TRUE(decode_index(encode_index(records), 8).empty());
  }
}

}  // namespace
}  // namespace lockstep
