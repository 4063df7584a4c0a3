// Both ends of the socket to a loader process. Large tensors bypass it, in shared memory.
#pragma once

#include <sys/types.h>

#include <functional>
#include <stdexcept>

#include "python/src/fit/batch_memory.h"
#include "worker/task/bad_sample.h"
#include "worker/task/task.h"

namespace lockstep {

struct SocketFailed : std::runtime_error {
  explicit SocketFailed(bool by_timeout, bool cannot_map = false)
      : std::runtime_error{"a loader's socket failed"}, timed_out(by_timeout), cannot_share(cannot_map) {}

  bool timed_out;  // Otherwise the other end has closed it.
  bool cannot_share;
};

// What a loader is asked to do. lockstep/_fit_loaders.py has a method for each, which says what the numbers are.
enum class LoaderJob : std::uint8_t { kLoad, kPrefetch, kReadStream, kCollate };

struct LoaderRequest {
  LoaderJob job = LoaderJob::kLoad;
  std::vector<std::uint64_t> numbers;
  std::vector<at::Tensor> tensors;
};

// These throw SocketFailed. A new loader first says which process it is.
void send_descriptor(int socket, char message, int descriptor, int flags = 0);
pid_t receive_greeting(int socket);
void send_request(int socket, const LoaderRequest& request, bool may_share);
std::vector<at::Tensor> receive_tensors(int socket, BatchSegments& segments);  // Also throws what the loader reports.

// Answers requests until the trainer's end is closed. `load` gives plain tensors on the CPU.
using LoadFunction = std::function<std::vector<at::Tensor>(const LoaderRequest& request, BatchMemory& memory)>;
void serve_loads(int socket, const LoadFunction& load);

}  // namespace lockstep
