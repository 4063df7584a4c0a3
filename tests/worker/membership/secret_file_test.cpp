#include "worker/membership/secret_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/scratch.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

TEST(SecretFile, IsPrivateAndEndsWithItsOwner) {
  const ScratchFolder scratch;
  const fs::path folder = scratch.path("run");
  {
    const SecretFile file{folder};
    const std::string secret = SecretFile::read(folder, file.name());
    EXPECT_THAT(secret, testing::AllOf(testing::SizeIs(32), testing::Ne(file.name())));
    const fs::path path = fs::directory_iterator(folder)->path();
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    fs::permissions(path, fs::perms::group_read, fs::perm_options::add);
    EXPECT_EQ(SecretFile::read(folder, file.name()), "");
  }
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST(SecretFile, ANameLeadsToNoOtherFolder) {
  ScratchFolder scratch;
  fs::permissions(scratch.write("run/other.lockstep-partial", "more than the name's length"), fs::perms::owner_read);
  EXPECT_EQ(SecretFile::read(scratch.path(), "/run/other"), "");
}

TEST(SecretFile, AFolderThatCannotBeMadeGivesNone) {
  ScratchFolder scratch;
  const fs::path folder = scratch.write("file", "") + "/run";
  EXPECT_EQ(SecretFile::read(folder, SecretFile{folder}.name()), "");
}

}  // namespace
}  // namespace lockstep
