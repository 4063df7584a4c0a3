// Who may write to a run's folder. A lock keeps other jobs out. Within a job, a later term displaces an earlier one,
// even if its holder is frozen with the lock in hand.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/log.h"

namespace lockstep {

struct Tenure {
  std::uint64_t job = 0;  // Zero for a job that has no successors.
  std::uint64_t term = 0;
  bool revocable = false;  // Whether a successor may go on training while this holder still lives.
};

// The folder is another worker's of the same job.
class FolderTaken : public InputError {
 public:
  FolderTaken(const std::string& message, bool by_a_later_term) : InputError(message), later_(by_a_later_term) {}

  [[nodiscard]] bool by_a_later_term() const { return later_; }

 private:
  bool later_;
};

std::optional<Tenure> last_tenure(const std::filesystem::path& folder);

class FolderLock {
 public:
  // Throws InputError, which names the holder, or std::system_error. The lock ends with this object or its process.
  FolderLock(const std::filesystem::path& folder, Tenure tenure, Log& log);

  // The folder. For a revocable tenure this leads through a link, which a successor replaces by a plain file. From then
  // on every open, rename and removal fails, so there is no moment between a check and a write.
  [[nodiscard]] const std::filesystem::path& way_in() const { return link_.path.empty() ? folder_ : link_.path; }
  [[nodiscard]] bool displaced_a_holder() const { return displaced_; }

  [[nodiscard]] bool renew(std::uint64_t term);  // False if this holder has been displaced.

 private:
  struct Link {
    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    std::filesystem::path path;
  };

  [[nodiscard]] bool is_in_place() const;
  void make_link(Log& log);
  void take_lock(Log& log);
  void revoke_other_links();
  void sign(const FileDescriptor& file) const;

  std::filesystem::path folder_;
  Tenure tenure_;
  FileDescriptor lock_;
  Link link_;
  bool displaced_ = false;
};

}  // namespace lockstep
