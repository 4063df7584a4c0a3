#pragma once

#include <filesystem>
#include <future>

#include "coordinator/status/site.h"

namespace lockstep::status {

// Sends rank 0's reports to the status page and the run folder. A failure here never fails the job, and only the final
// report waits for the disk.
class Publisher {
 public:
  explicit Publisher(Log& log) : log_(log), site_(log) {}

  void write_to(std::optional<std::filesystem::path> folder);
  [[nodiscard]] Report earlier_report() const;  // The one saved in the folder, or else an empty one.

  // These need a folder from write_to().
  void save_and_serve(Report report);
  [[nodiscard]] std::string save_for_coordinator(Report report);  // Returns the JSON to send to the coordinator.
  void save_trace(const std::string& trace);

 private:
  void save(Report& report);
  void write(const Report& report);

  Log& log_;
  Site site_;
  std::optional<std::filesystem::path> folder_;
  bool failure_reported_ = false;
  std::future<void> writing_;
};

}  // namespace lockstep::status
