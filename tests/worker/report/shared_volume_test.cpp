// Writes to a stand-in for a mounted object store, which replaces rename() in this program.
#include <fcntl.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <cstdio>

#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "worker/files/atomic_file.h"
#include "worker/report/run_folder.h"

namespace {

namespace fs = std::filesystem;

bool stand_in_can_rename = true;

bool is_open(const fs::path& file) {
  std::error_code gone;
  for (const fs::directory_entry& descriptor : fs::directory_iterator{"/proc/self/fd"}) {
    if (fs::read_symlink(descriptor, gone) == file) return true;
  }
  return false;
}

}  // namespace

// Like blobfuse2, it fails for a file that is still open. Like Mountpoint for S3, it may lack the call altogether.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" int rename(const char* from, const char* to) noexcept {
  if (stand_in_can_rename && !is_open(from)) return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
  errno = stand_in_can_rename ? EIO : ENOSYS;
  return -1;
}

namespace lockstep {
namespace {

TEST(SharedVolume, AFileIsClosedBeforeItIsRenamed) {
  const ScratchFolder scratch;
  write_atomically(scratch.path("synced"), "one");
  write_without_sync(scratch.path("unsynced"), "two");
  EXPECT_EQ(scratch.read("synced") + scratch.read("unsynced"), "onetwo");
}

TEST(SharedVolume, OneThatCannotRenameIsRefusedAtOnceWithTheCause) {
  const ScratchFolder scratch;
  SilentLog log;
  stand_in_can_rename = false;
  const std::string refusal = refusal_of([&] { RunFolder{scratch.path("run"), log}; });
  stand_in_can_rename = true;
  EXPECT_TRUE(mentions(refusal, {"object store that cannot rename", "--out"}));
}

}  // namespace
}  // namespace lockstep
