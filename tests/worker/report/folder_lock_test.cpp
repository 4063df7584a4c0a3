#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/scratch.h"
#include "worker/files/atomic_file.h"
#include "worker/report/run_folder.h"
#include "worker/state/checkpoint/checkpoint_store.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class FolderLockTest : public testing::Test {
 protected:
  std::unique_ptr<RunFolder> take(std::uint64_t term, std::uint64_t job = 7) {
    return std::make_unique<RunFolder>(out, log, Tenure{job, term, /*revocable=*/true});
  }

  [[nodiscard]] std::map<fs::path, std::uintmax_t> sizes() const {
    std::map<fs::path, std::uintmax_t> found;
    for (const auto& entry : fs::recursive_directory_iterator{out}) {
      found[entry.path()] = entry.is_regular_file() ? entry.file_size() : 0;
    }
    return found;
  }

  ScratchFolder scratch;
  fs::path out = scratch.path("out");
  SilentLog log;
};

TEST_F(FolderLockTest, ADisplacedWriterCanChangeNothing) {
  const auto frozen = take(2);
  frozen->begin({.model = "toy"}, {.name = "toy"}, 0);
  frozen->append(StepRecord{.step = 1});
  const auto successor = take(4);
  const auto before = sizes();

  frozen->append(StepRecord{.step = 2});
  frozen->write_summary({});
  EXPECT_THROW(write_atomically(frozen->path() / "model.safetensors", "stale"), std::system_error);
  EXPECT_THROW(CheckpointStore(frozen->path() / "checkpoints", 1, log).save(2, {}, {}, false), std::system_error);
  EXPECT_FALSE(frozen->renew(6));
  EXPECT_EQ(sizes(), before);
  EXPECT_GT(before.at(out / "metrics.jsonl"), 0);
  EXPECT_TRUE(successor->renew(6));
}

TEST_F(FolderLockTest, AnEarlierTermNeverGetsInEvenAfterTheLaterHasLeft) {
  auto holder = take(2);
  ASSERT_TRUE(holder->renew(4));
  const auto is_later = testing::Property(&FolderTaken::by_a_later_term, true);
  EXPECT_THAT([&] { take(3); }, testing::Throws<FolderTaken>(is_later));
  EXPECT_THAT([&] { take(4); }, testing::Throws<FolderTaken>(Not(is_later)));
  EXPECT_TRUE(holder->renew(4));
  holder.reset();
  EXPECT_THAT([&] { take(3); }, testing::Throws<FolderTaken>(is_later));
}

TEST_F(FolderLockTest, AnotherJobDisplacesNobody) {
  take(2).reset();
  const auto holder = take(4);
  EXPECT_THAT([&] { take(9, /*job=*/8); }, ThrowsMessage<InputError>(HasSubstr("another job is using")));
  EXPECT_TRUE(holder->renew(6));
}

}  // namespace
}  // namespace lockstep
