#pragma once

#include <functional>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "collectives/call_signature.h"
#include "python/src/backend/channel.h"

namespace lockstep::backend {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// One call of c10d's interface, checked and ready to run.
struct Operation {
  c10d::OpType type = c10d::OpType::UNKNOWN;
  const char* title = "";  // For errors and the profiler.
  bool asynchronous = true;
  std::optional<CallSignature> call;  // Of a collective. Its lane numbers it.
  // Where only sender and receiver know a size: the hashes of what this rank sends, less those of what it receives.
  std::uint64_t balance = 0;
  std::optional<std::vector<at::Tensor>> inputs;  // For the profiler.
  std::vector<at::Tensor> results;
  std::shared_ptr<int> sender;        // Of a receive, once it has finished.
  std::function<void(Channel&)> run;  // Holds every tensor that it uses.
};

// An operation is plain memory traffic, whatever modes its caller or its tensors are in.
inline void run_plainly(const std::function<void(Channel&)>& run, Channel& channel) {
  const c10::impl::ExcludeDispatchKeyGuard plain{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                 c10::autocast_dispatch_keyset};
  run(channel);
}

}  // namespace lockstep::backend
