#include "zoo/common/index_cache.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <xxhash.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "lockstep index 1\n";

struct RecordHead {
  std::uint64_t key;
  std::uint32_t bad;
  std::uint32_t size;
};

template <class Plain>
void append(std::string& bytes, const Plain& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Plain>
bool take_plain(std::string_view& bytes, Plain& value) {
  if (bytes.size() < sizeof value) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

fs::path users_cache_folder() {
  const auto variable = [](const char* name) {
    const char* const value = std::getenv(name);
    return fs::path{value != nullptr ? value : ""};
  };
  if (const fs::path cache = variable("XDG_CACHE_HOME"); cache.is_absolute()) return cache;
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".cache";
  std::array<char, 4096> buffer{};
  passwd user{};
  passwd* found = nullptr;
  ::getpwuid_r(::getuid(), &user, buffer.data(), buffer.size(), &found);
  return fs::path{found != nullptr ? user.pw_dir : "."} / ".cache";
}

}  // namespace

std::string encode_index(const IndexRecords& entries) {
  std::string records;
  for (const auto& [key, entry] : entries) {
    append(records, RecordHead{key, entry.bad ? 1U : 0U, static_cast<std::uint32_t>(entry.bytes.size())});
    records += entry.bytes;
  }
  std::string bytes{kMagic};
  append(bytes, XXH3_64bits(records.data(), records.size()));
  return bytes + records;
}

IndexRecords decode_index(std::string_view bytes, std::size_t metadata_size) {
  if (!bytes.starts_with(kMagic)) return {};
  bytes.remove_prefix(kMagic.size());
  std::uint64_t checksum = 0;
  if (!take_plain(bytes, checksum) || checksum != XXH3_64bits(bytes.data(), bytes.size())) return {};

  IndexRecords entries;
  entries.reserve(bytes.size() / (sizeof(RecordHead) + metadata_size));
  while (!bytes.empty()) {
    RecordHead head{};
    if (!take_plain(bytes, head) || head.size > bytes.size()) return {};
    if (head.bad != 0 ? head.size == 0 : head.size != metadata_size) return {};
    entries[head.key] = {head.bad != 0, std::string{bytes.substr(0, head.size)}};
    bytes.remove_prefix(head.size);
  }
  return entries;
}

IndexCache::IndexCache(const std::string& folder, const std::string& kind, const fs::path& source) {
  const std::string name = fs::absolute(source / "").lexically_normal();
  path_ = (folder.empty() ? users_cache_folder() / "lockstep" : fs::path{folder}) /
          text(kind, "-", std::hex, XXH3_64bits(name.data(), name.size()), ".index");
}

IndexRecords IndexCache::read(std::size_t metadata_size) const {
  std::error_code problem;
  const std::uintmax_t size = fs::file_size(path_, problem);
  if (problem) return {};
  std::string bytes(size, '\0');
  std::ifstream{path_, std::ios::binary}.read(bytes.data(), std::ssize(bytes));
  return decode_index(bytes, metadata_size);
}

void IndexCache::write(const IndexRecords& entries) const {
  make_folder(folder_of(path_));
  write_atomically(path_, encode_index(entries));
}

bool IndexCache::try_lock() {
  if (!lock_) {
    std::error_code ignored;
    fs::create_directories(folder_of(path_), ignored);
    // The file is never deleted: two processes could then each lock a different file of this name.
    lock_ = FileDescriptor{::open((path_.native() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
  }
  return !lock_ || ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void IndexCache::post_progress(std::uint64_t files) const {
  [[maybe_unused]] const ssize_t written = ::pwrite(lock_.get(), &files, sizeof files, 0);
}

std::optional<std::uint64_t> IndexCache::posted_progress() const {
  std::uint64_t files = 0;
  if (::pread(lock_.get(), &files, sizeof files, 0) != sizeof files) return std::nullopt;
  return files;
}

}  // namespace lockstep
