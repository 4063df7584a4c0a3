// The trainer's loader processes. It replaces one that dies or freezes, and never takes the GIL.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/clock.h"
#include "base/file_descriptor.h"
#include "base/log.h"
#include "python/src/fit/loader_socket.h"
#include "worker/settings/settings.h"

namespace lockstep {

class LoaderPool {
 public:
  // `supervisor` is a socket to the process of lockstep/_fit_loaders.py that forks loaders. Throws WorkerError.
  LoaderPool(int supervisor, const Settings& settings, Log& log);

  // From any thread; waits for a loader that is idle. `source` says which data set. Throws what the loader reports.
  std::vector<at::Tensor> load(std::int64_t source, std::span<const Sample> samples);
  void close();  // Ends the loaders. None may be in use.

 private:
  struct Process {
    FileDescriptor socket;  // Empty if it must be replaced.
    pid_t id = 0;
  };

  [[nodiscard]] Process start() const;
  void await_reply(const Process& loader) const;

  int supervisor_;
  bool skips_bad_samples_;
  Seconds timeout_;
  Seconds longest_load_;
  Log& log_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Process> idle_;
};

}  // namespace lockstep
