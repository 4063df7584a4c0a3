// Decides who may write to a run folder. A file lock keeps other jobs out. Within a job, the term is a fencing token: a
// writer with a later term displaces an earlier one, even if that one is frozen while it holds the lock.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/log.h"

namespace lockstep {

struct Tenure {
  std::uint64_t job = 0;  // Zero if no other worker can take the folder over.
  std::uint64_t term = 0;
  bool revocable = false;  // Whether a successor may go on training while this holder still lives.
};

// Thrown when another worker of the same job holds the folder.
class FolderTaken : public InputError {
 public:
  FolderTaken(const std::string& message, bool by_a_later_term) : InputError(message), later_(by_a_later_term) {}

  [[nodiscard]] bool by_a_later_term() const { return later_; }

 private:
  bool later_;
};

// Thrown when the lock is held from another host, or from an unknown one. The holder may be dead: a file server keeps a
// dead host's locks for a while. So a later try may succeed.
class FolderBusy : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// As the lock file records it. None if that is missing or cannot be read.
std::optional<Tenure> last_tenure(const std::filesystem::path& folder);
bool was_last_held_by_another_job(const std::filesystem::path& folder, const Tenure& ours);
bool lacks_lock_file(const std::filesystem::path& folder);  // True only if that is certain.

class FolderLock {
 public:
  // Throws InputError or FolderBusy, which name the holder, or std::system_error. The lock ends with this object or its
  // process.
  FolderLock(const std::filesystem::path& folder, Tenure claim, Log& log);

  // The path for all writes. For a revocable claim it is a symbolic link, which a successor replaces with a plain file.
  // From then on every open, rename and removal fails, so there is no race between checking the lock and writing.
  [[nodiscard]] const std::filesystem::path& write_path() const { return link_.path.empty() ? folder_ : link_.path; }
  [[nodiscard]] bool displaced_a_writer() const { return displaced_; }
  [[nodiscard]] bool is_in_place() const;  // False once the lock file has been replaced or deleted.

  [[nodiscard]] bool renew(std::uint64_t term);  // False if this holder has been displaced.

 private:
  struct Link {
    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    std::filesystem::path path;
  };

  void make_link(Log& log);
  void take_lock(Log& log);
  void revoke_other_links();
  void write_holder(const FileDescriptor& file) const;

  std::filesystem::path folder_;
  Tenure claim_;
  FileDescriptor lock_;
  Link link_;
  bool displaced_ = false;
};

}  // namespace lockstep
