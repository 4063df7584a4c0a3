#include "worker/files/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/file_descriptor.h"
#include "base/secret.h"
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

ByteStream stream_of(std::string_view contents) {
  return [contents](const ByteSink& sink) { sink(std::as_bytes(std::span{contents})); };
}

// The temporary path of a file that is being written. The destructor deletes the file unless it has been renamed.
// The name is random, since workers in different containers may write one file at once, and have one process id.
class PartialFile {
 public:
  explicit PartialFile(const fs::path& target)
      : target_(target),
        path_(partial_path(folder_of(target), text(target.filename().string(), ".", random_token().substr(0, 12)))) {}
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() { ::unlink(path_.c_str()); }

  // Closes the file too. Some mounts of object stores upload it only then, and lose one that is renamed while open.
  void fill(const ByteStream& contents, bool sync, std::string_view detail = "") const {
    const auto require = [&](bool succeeded) {
      if (!succeeded) throw write_error(errno, target_, detail);
    };
    FileDescriptor file{::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    require(static_cast<bool>(file));
    contents([&](Bytes piece) { require(write_fully(file.get(), piece) == piece.size()); });
    require((!sync || ::fsync(file.get()) == 0) && ::close(file.release()) == 0);
  }

  [[nodiscard]] bool link_to(const fs::path& existing) const { return ::link(existing.c_str(), path_.c_str()) == 0; }
  [[nodiscard]] bool rename() const { return ::rename(path_.c_str(), target_.c_str()) == 0; }
  [[nodiscard]] bool publish() const { return rename() && sync_folder(folder_of(target_)); }

 private:
  fs::path target_;
  fs::path path_;
};

// Two errors of shared volumes whose own words do not lead to the cause.
std::string likely_cause(int error, const fs::path& path) {
  if (error == ENOSYS || error == EOPNOTSUPP || error == EPERM) {
    return ", perhaps because it is on a mount of an object store that cannot rename or change files";
  }
  const fs::path barrier = ::access(folder_of(path).c_str(), W_OK | X_OK) == 0 ? path : folder_of(path);
  struct stat found{};
  if (error != EACCES || ::stat(barrier.c_str(), &found) != 0) return "";
  return text(" as user ", ::geteuid(), ", since ", named(barrier), " has owner ", found.st_uid, ", group ",
              found.st_gid, " and mode ", std::oct, found.st_mode & ACCESSPERMS);
}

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

std::system_error write_error(int error, const fs::path& path, std::string_view detail) {
  return {error, std::generic_category(), text("cannot write ", named(path), detail, likely_cause(error, path))};
}

void write_atomically(const fs::path& path, std::uint64_t size, const ByteStream& contents) {
  const std::string detail = text(" (", byte_size(size), ")");
  const PartialFile partial{path};
  partial.fill(contents, /*sync=*/true, detail);
  if (!partial.publish()) throw write_error(errno, path, detail);
}

void write_atomically(const fs::path& path, std::string_view contents) {
  write_atomically(path, contents.size(), stream_of(contents));
}

void write_without_sync(const fs::path& path, std::string_view contents) {
  const PartialFile partial{path};
  partial.fill(stream_of(contents), /*sync=*/false);
  if (!partial.rename()) throw write_error(errno, path);
}

bool link_atomically(const fs::path& existing, const fs::path& path) {
  const PartialFile partial{path};
  return partial.link_to(existing) && partial.publish();
}

void make_folder(const fs::path& folder) {
  std::error_code problem;
  if (fs::is_directory(folder, problem)) return;
  const fs::path parent = folder_of(folder);
  if (parent != folder && !fs::exists(parent, problem)) make_folder(parent);
  fs::create_directory(folder, problem);
  if (problem) {
    throw std::system_error{problem,
                            text("cannot make the folder ", named(folder), likely_cause(problem.value(), folder))};
  }
  sync_folder(parent);  // A parent that may be written but not read cannot be synced, and is still usable.
}

fs::path partial_path(const fs::path& folder, std::string_view name) {
  return folder / text(".", name, kPartialSuffix);
}

void remove_partial_files(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
    if (entry.path().native().ends_with(kPartialSuffix)) fs::remove(entry.path(), ignored);
  }
}

}  // namespace lockstep
