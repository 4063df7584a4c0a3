#include "worker/report/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

std::string holder_of(const FileDescriptor& lock) {
  std::array<char, 300> words{};
  const bool signed_yet = ::pread(lock.get(), words.data(), words.size() - 1, 0) > 0;
  return signed_yet ? in_quotes(words.data()) : "it is just starting";
}

}  // namespace

FileDescriptor lock_folder(const std::filesystem::path& folder, Log& log) {
  const std::filesystem::path path = folder / ".lock";
  const auto require = [&](bool succeeded) {
    const int cause = errno;
    if (!succeeded) throw std::system_error{cause, std::generic_category(), "cannot write " + named(path)};
  };
  // The file is never deleted: two jobs could then each lock a different file of this name.
  FileDescriptor lock{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
  require(static_cast<bool>(lock));
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) {
      throw InputError{text("another job is using ", named(folder), " (", holder_of(lock),
                            "); wait for it to end, or choose another --out")};
    }
    log.warn(text("the file system of ", named(folder), " has no locks; take care that no other job uses it"));
  }
  const std::string holder = text("pid ", ::getpid(), " on ", host_name());
  require(::ftruncate(lock.get(), 0) == 0 &&
          write_fully(lock.get(), std::as_bytes(std::span{holder})) == holder.size());
  return lock;
}

}  // namespace lockstep
