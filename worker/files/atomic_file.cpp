#include "worker/files/atomic_file.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

#include "base/file_descriptor.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialSuffix = ".lockstep-partial";

// Some network and FUSE file systems cannot sync a folder, and say so with EINVAL.
bool sync_folder(const fs::path& folder) {
  const FileDescriptor handle{::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  return handle && (::fsync(handle.get()) == 0 || errno == EINVAL);
}

// The temporary path of a file that is being written. The destructor deletes the file unless it has been renamed.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& target)
      : target_(target),
        path_(folder_of(target) / text(".", target.filename().string(), ".", ::getpid(), kPartialSuffix)) {
    ::unlink(path_.c_str());
  }
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { ::unlink(path_.c_str()); }

  [[nodiscard]] const char* name() const { return path_.c_str(); }
  [[nodiscard]] bool publish() const {
    return ::rename(path_.c_str(), target_.c_str()) == 0 && sync_folder(folder_of(target_));
  }

 private:
  fs::path target_;
  fs::path path_;
};

}  // namespace

std::size_t write_fully(int descriptor, Bytes bytes) {
  std::size_t written = 0;
  while (written < bytes.size()) {
    const ssize_t count = ::write(descriptor, bytes.data() + written, bytes.size() - written);
    if (count < 0 && errno != EINTR) break;
    if (count > 0) written += static_cast<std::size_t>(count);
  }
  return written;
}

void write_atomically(const fs::path& path, std::span<const Bytes> pieces) {
  const auto require = [&](bool succeeded) {
    if (succeeded) return;
    const int cause = errno;
    std::uint64_t size = 0;
    for (const Bytes piece : pieces) size += piece.size();
    throw std::system_error{cause, std::generic_category(),
                            text("cannot write ", named(path), " (", byte_size(size), ")")};
  };
  const PartialFile partial{path};
  const FileDescriptor file{::open(partial.name(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  require(static_cast<bool>(file));
  for (const Bytes piece : pieces) require(write_fully(file.get(), piece) == piece.size());
  require(::fsync(file.get()) == 0);
  require(partial.publish());
}

void write_atomically(const fs::path& path, std::string_view contents) {
  const Bytes piece = std::as_bytes(std::span{contents});
  write_atomically(path, std::span{&piece, 1});
}

void write_without_sync(const fs::path& path, std::string_view contents) {
  const PartialFile partial{path};
  const FileDescriptor file{::open(partial.name(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
  if (!file || write_fully(file.get(), std::as_bytes(std::span{contents})) != contents.size() ||
      ::rename(partial.name(), path.c_str()) != 0) {
    const int cause = errno;
    throw std::system_error{cause, std::generic_category(), "cannot write " + named(path)};
  }
}

bool link_atomically(const fs::path& existing, const fs::path& path) {
  const PartialFile partial{path};
  return ::link(existing.c_str(), partial.name()) == 0 && partial.publish();
}

void make_folder(const fs::path& folder) {
  std::error_code problem;
  if (fs::is_directory(folder, problem)) return;
  const fs::path parent = folder_of(folder);
  if (parent != folder && !fs::exists(parent, problem)) make_folder(parent);
  fs::create_directory(folder, problem);
  if (problem) throw std::system_error{problem, text("cannot make the folder ", named(folder))};
  sync_folder(parent);  // A parent that may be written but not read cannot be synced, and is still usable.
}

void remove_partial_files(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
    if (entry.path().native().ends_with(kPartialSuffix)) fs::remove(entry.path(), ignored);
  }
}

}  // namespace lockstep
