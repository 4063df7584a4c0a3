#pragma once

#include <functional>
#include <map>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "collectives/call_signature.h"
#include "python/src/backend/sparse_sums.h"

namespace lockstep::backend {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// A communicator, and what its operations keep between calls.
struct Channel {
  explicit Channel(std::unique_ptr<Communicator> connected) : communicator(std::move(connected)) {}

  std::unique_ptr<Communicator> communicator;
  HostValues values{*communicator};
  SparseSums sparse{*communicator, values};
  std::multimap<std::int64_t, at::Tensor> unclaimed;  // By tag: messages that arrived during a receive of another.
};

// One call of c10d's interface, checked and ready to run.
struct Operation {
  c10d::OpType type = c10d::OpType::UNKNOWN;
  const char* title = "";  // For errors and the profiler.
  bool asynchronous = true;
  std::optional<CallSignature> call;  // Set for a collective. Its executor numbers it.
  // Hashes of the sizes that this rank sends, minus those that it receives. The ranks' total is zero if they agree.
  std::uint64_t balance = 0;
  std::optional<std::vector<at::Tensor>> inputs;  // For the profiler.
  std::vector<at::Tensor> results;
  std::shared_ptr<int> sender;        // The source rank of a receive, once it has finished.
  std::function<void(Channel&)> run;  // Holds every tensor that it uses.
};

// Runs an operation with autograd and autocast off, whatever modes its caller or its tensors are in.
inline void run_plainly(const std::function<void(Channel&)>& run, Channel& channel) {
  const c10::impl::ExcludeDispatchKeyGuard plain{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                 c10::autocast_dispatch_keyset};
  run(channel);
}

}  // namespace lockstep::backend
