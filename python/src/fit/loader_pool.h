// The trainer's loader processes. It replaces one that dies or freezes, and never takes the GIL.
#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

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

  struct Process {
    FileDescriptor socket;  // Empty if it must be started or replaced. Closing it ends the loader.
    pid_t id = 0;
    BatchSegments segments;
  };

  // These are called from any thread, and throw what the loader reports. `source` says which data set.
  std::vector<at::Tensor> load(std::int64_t source, std::span<const Sample> samples);
  std::vector<at::Tensor> ask(const LoaderRequest& request);  // Waits for a loader that is idle.
  std::vector<at::Tensor> ask(Process& own, const LoaderRequest& request, const std::stop_token& stop = {});

  // From one thread. It has a loader of its own, since a store's client may draw from the generators that seed samples.
  void prefetch(std::int64_t source, std::span<const std::int64_t> indices);

  void close();  // Ends the loaders. None may be in use.

 private:
  [[nodiscard]] Process start() const;
  void await_reply(const Process& loader) const;

  int supervisor_;
  bool skips_bad_samples_;
  std::atomic<bool> shares_memory_;  // Not under a memory limit, which counts only the trainer's own tensors.
  Seconds timeout_;
  Seconds longest_load_;
  Log& log_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Process> idle_;
  Process prefetcher_;
};

}  // namespace lockstep
