#pragma once

#include <filesystem>
#include <future>

#include "coordinator/status/site.h"

namespace lockstep::status {

// Takes rank 0's reports to the page and to the run's folder. Nothing here can fail a job, and only the last report
// waits for the disk.
class Publisher {
 public:
  explicit Publisher(Log& log) : log_(log), site_(log) {}

  void write_to(std::optional<std::filesystem::path> folder);
  [[nodiscard]] Report earlier_report() const;  // The folder's; an empty one if there is none.

  // The rest needs a folder.
  void save_and_serve(Report report);
  [[nodiscard]] std::string save_for_coordinator(Report report);  // Returns what to send it.
  void save_trace(const std::string& trace);

 private:
  void save(Report& report);
  void write(const Report& report);

  Log& log_;
  Site site_;
  std::optional<std::filesystem::path> folder_;
  bool told_of_failure_ = false;
  std::future<void> writing_;
};

}  // namespace lockstep::status
