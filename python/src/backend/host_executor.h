#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "python/src/backend/connecting.h"
#include "python/src/backend/operation.h"

namespace lockstep::backend {

// Runs the operations of one route on host memory, in the order given. The first one connects the route.
//
// Its thread runs the asynchronous operations. A synchronous one runs on the caller's thread, which saves two wake-ups.
// Any failure aborts the whole group.
class HostExecutor {
 public:
  HostExecutor(GroupContext& group, Route route);
  ~HostExecutor();

  WorkPtr submit(Operation operation);

  // Returns `body(channel)` if this executor is idle and its sender has ever sent. Otherwise returns false.
  bool run_if_idle(const std::function<bool(Channel&)>& body);

  void close();  // Finishes what was submitted, and disconnects.

 private:
  class Work;

  void serve();
  bool run_next();  // False if nothing was waiting.
  std::exception_ptr attempt(Operation& operation);

  GroupContext& group_;
  Route route_;

  std::mutex running_;  // Held while the channel is in use. Taken before mutex_.
  std::optional<Channel> channel_;
  std::uint64_t calls_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<c10::intrusive_ptr<Work>> waiting_;
  bool closed_ = false;
  std::thread thread_;
  std::thread::id thread_id_;
};

}  // namespace lockstep::backend
