#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "python/src/backend/connecting.h"
#include "python/src/backend/operation.h"

namespace lockstep::backend {

// Runs the operations of one route between hosts, in the order given. The first one connects it.
//
// Its thread runs the asynchronous ones. A caller that would only wait runs its own, which saves two wake-ups. Any
// failure ends the whole group.
class Lane {
 public:
  Lane(Group& group, Route route);
  ~Lane();

  WorkPtr submit(Operation operation);

  // Runs `look` now, if the lane is idle and its sender has ever sent. Otherwise returns false.
  bool glance(const std::function<bool(Channel&)>& look);

  void close();  // Finishes what was submitted, and disconnects.

 private:
  class Work;

  void serve();
  bool run_next();  // False if nothing was waiting.
  std::exception_ptr attempt(Operation& operation);
  [[nodiscard]] std::string with_group_ranks(std::string problem) const;

  Group& group_;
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
