#include "worker/report/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <vector>

#include "base/host.h"
#include "base/secret.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLockName = ".lock";
constexpr std::string_view kLinksName = ".writers";

void require(bool succeeded, const fs::path& path) {
  if (!succeeded) throw write_error(errno, path);
}

FileDescriptor open_for_writing(const fs::path& path) {
  FileDescriptor file{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
  require(static_cast<bool>(file), path);
  return file;
}

std::string this_process() { return text("pid ", ::getpid(), " on ", host_name()); }

// The lock file's lines. Earlier releases wrote only the first two.
struct Holder {
  std::string process;  // "pid 411 on node-a"
  std::optional<Tenure> claim;
  std::string kernel;

  [[nodiscard]] std::string described() const { return claim ? in_quotes(process) : "its lock file cannot be read"; }

  // The host's name is not enough, as a pod's replacement has the same one.
  [[nodiscard]] bool is_on_this_host() const {
    return kernel.empty() ? process.ends_with(" on " + host_name()) : kernel == kernel_identity();
  }
};

Holder holder_of(const fs::path& folder) {
  std::ifstream lock{folder / kLockName};
  Holder holder;
  if (Tenure claim; std::getline(lock, holder.process) && lock >> claim.job >> claim.term) holder.claim = claim;
  lock >> holder.kernel;
  return holder;
}

[[noreturn]] void refuse(const fs::path& folder, const Holder& holder) {
  const std::string opening = text("another job is using ", named(folder), " (", holder.described(), ")");
  if (holder.is_on_this_host()) throw InputError{opening + "; wait for it to end, or choose another --out"};
  throw FolderBusy{text(opening,
                        ", or its host has died and the file server still keeps its lock. Try again later, or delete ",
                        named(folder / kLockName), " if that job is surely gone")};
}

struct FoundLink {
  fs::path path;
  Tenure claim;
  bool live = false;
};

// A link's name is JOB-TERM-RANDOM.
std::vector<FoundLink> links_in(const fs::path& folder) {
  std::vector<FoundLink> links;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder / kLinksName, ignored}) {
    FoundLink& link = links.emplace_back(FoundLink{entry.path(), {}, entry.is_symlink(ignored)});
    char dash = 0;
    std::istringstream{entry.path().filename()} >> link.claim.job >> dash >> link.claim.term;
  }
  return links;
}

}  // namespace

std::optional<Tenure> last_tenure(const fs::path& folder) { return holder_of(folder).claim; }

bool was_last_held_by_another_job(const fs::path& folder, const Tenure& ours) {
  const Holder holder = holder_of(folder);
  return holder.claim && (holder.claim->job != ours.job || (ours.job == 0 && holder.process != this_process()));
}

bool lacks_lock_file(const fs::path& folder) {
  std::error_code unknown;
  return fs::status(folder / kLockName, unknown).type() == fs::file_type::not_found;
}

FolderLock::Link::~Link() {
  if (!path.empty()) ::unlink(path.c_str());
}

// The link is made first. Any later writer revokes it, so a writer that freezes half way through this can do no harm.
FolderLock::FolderLock(const fs::path& folder, Tenure claim, Log& log) : folder_(folder), claim_(claim) {
  if (claim.revocable) make_link(log);
  take_lock(log);
  revoke_other_links();
}

void FolderLock::make_link(Log& log) {
  const fs::path link = folder_ / kLinksName / text(claim_.job, '-', claim_.term, '-', random_token().substr(0, 8));
  fs::create_directory(folder_ / kLinksName);
  if (::symlink("..", link.c_str()) == 0) {
    link_.path = link;
  } else {
    log.warn(text("the file system of ", named(folder_),
                  " has no symbolic links, so a frozen worker that wakes could finish one last write there"));
  }
}

void FolderLock::take_lock(Log& log) {
  const fs::path path = write_path() / kLockName;
  lock_ = open_for_writing(path);
  const bool locked = ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0;
  const bool held = !locked && errno == EWOULDBLOCK;
  if (!locked && !held) {
    log.warn(text("the file system of ", named(folder_), " has no locks; take care that no other job uses it"));
  }

  std::optional<std::uint64_t> rival_term;  // The latest of this job's other claims.
  const auto note = [&](const Tenure& other) {
    if (claim_.job != 0 && other.job == claim_.job) rival_term = std::max(rival_term.value_or(0), other.term);
  };
  const Holder holder = holder_of(folder_);
  if (holder.claim) note(*holder.claim);
  for (const FoundLink& link : links_in(folder_)) {
    if (link.live && link.path != link_.path) note(link.claim);
  }
  if (rival_term > claim_.term || (held && rival_term == claim_.term)) {
    throw FolderTaken{text("another worker of this job has taken over ", named(folder_), " (", holder.described(), ")"),
                      rival_term > claim_.term};
  }
  if (held && !rival_term) refuse(folder_, holder);
  if (!held) return write_holder(lock_);

  // Rename over the lock file. If it were deleted first, two jobs could each lock a different file of this name.
  const fs::path fresh = write_path() / text(kLockName, '-', claim_.term);
  lock_ = open_for_writing(fresh);
  require(::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0, fresh);
  write_holder(lock_);
  fs::rename(fresh, path);
  displaced_ = true;
}

void FolderLock::revoke_other_links() {
  for (const FoundLink& link : links_in(folder_)) {
    if (link.path == link_.path) continue;
    if (link.claim.job != claim_.job) {
      fs::remove_all(link.path);
    } else if (link.live && link.claim.term < claim_.term) {
      // Put a plain file in the link's place. If the link were only removed, its holder would make a folder there.
      const fs::path plug = write_path() / kLinksName / text(claim_.job, "-0-plug");
      open_for_writing(plug);
      fs::rename(plug, link.path);
      displaced_ = true;
    }
  }
}

// A network file system shows other hosts the lines only after a close. Closing a copy keeps the lock.
void FolderLock::write_holder(const FileDescriptor& file) const {
  const std::string lines = text(this_process(), "\n", claim_.job, " ", claim_.term, "\n", kernel_identity(), "\n");
  require(::pwrite(file.get(), lines.data(), lines.size(), 0) == std::ssize(lines) &&
              ::ftruncate(file.get(), std::ssize(lines)) == 0 && ::close(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0)) == 0,
          folder_ / kLockName);
}

bool FolderLock::is_in_place() const {
  struct stat mine{};
  struct stat found{};
  return ::fstat(lock_.get(), &mine) == 0 && ::stat((write_path() / kLockName).c_str(), &found) == 0 &&
         mine.st_ino == found.st_ino;
}

// Once the new term is recorded, writers with an earlier term are refused. Any that had already begun are revoked.
bool FolderLock::renew(std::uint64_t term) {
  if (!is_in_place()) return false;
  claim_.term = term;
  try {
    write_holder(lock_);
    revoke_other_links();
  } catch (const std::system_error&) {
    return false;
  }
  return is_in_place();
}

}  // namespace lockstep
