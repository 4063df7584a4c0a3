#include "worker/report/append_only_file.h"

#include <fcntl.h>

#include <cerrno>
#include <utility>

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"

namespace lockstep {

AppendOnlyFile::AppendOnlyFile(std::filesystem::path path, std::uint64_t kept_bytes, Log& log)
    : path_(std::move(path)), log_(log), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!file_ || ::ftruncate(file_.get(), static_cast<off_t>(kept_bytes)) != 0) {
    const int cause = errno;
    throw std::system_error{cause, std::generic_category(), "cannot write " + named(path_)};
  }
}

void AppendOnlyFile::append(std::string_view record) {
  constexpr std::size_t kMaxUnwrittenBytes = 64 << 20;
  if (unwritten_.size() < kMaxUnwrittenBytes) unwritten_ += record;
  const std::size_t written = write_fully(file_.get(), std::as_bytes(std::span{unwritten_}));
  const int cause = errno;
  unwritten_.erase(0, written);
  if (!unwritten_.empty() && !std::exchange(failure_reported_, true)) {
    log_.error(text("cannot append to ", named(path_), ": ", std::generic_category().message(cause),
                    ". Training goes on, and the rest is written when there is room"));
  }
}

void AppendOnlyFile::sync() {
  append("");
  ::fdatasync(file_.get());
}

}  // namespace lockstep
