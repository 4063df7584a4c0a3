// Both ends of the socket to a loader process. The trainer's end reads each tensor straight into its final memory.
#pragma once

#include <sys/types.h>

#include <functional>
#include <stdexcept>

#include "worker/task/bad_sample.h"
#include "worker/task/task.h"

namespace lockstep {

struct SocketFailed : std::runtime_error {
  explicit SocketFailed(bool by_timeout) : std::runtime_error{"a loader's socket failed"}, timed_out(by_timeout) {}

  bool timed_out;  // Otherwise the other end has closed it.
};

// These three throw SocketFailed. A new loader first says which process it is.
pid_t receive_greeting(int socket);
void send_request(int socket, std::int64_t source, std::span<const Sample> samples);
std::vector<at::Tensor> receive_tensors(int socket);  // Also throws what the loader reports.

// Answers requests until the trainer's end is closed. `load` gives plain tensors on the CPU.
using LoadFunction = std::function<std::vector<at::Tensor>(std::int64_t source, std::span<const Sample> samples)>;
void serve_loads(int socket, const LoadFunction& load);

}  // namespace lockstep
