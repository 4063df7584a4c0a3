// Both ends of the sockets to the loader processes. The trainer's end never takes the GIL, and reads each tensor
// straight into its final memory.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/file_descriptor.h"
#include "worker/task/bad_sample.h"
#include "worker/task/task.h"

namespace lockstep {

class LoaderPool {
 public:
  explicit LoaderPool(const std::vector<int>& sockets);  // Takes them over.

  // From any thread; waits for a loader that is idle. `source` says which data set. Throws what the loader reports.
  std::vector<at::Tensor> load(std::int64_t source, std::span<const Sample> samples);

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<FileDescriptor> idle_;
};

// Answers requests until the trainer's end is closed. `load` gives plain tensors on the CPU.
using LoadFunction = std::function<std::vector<at::Tensor>(std::int64_t source, std::span<const Sample> samples)>;
void serve_loads(int socket, const LoadFunction& load);

}  // namespace lockstep
