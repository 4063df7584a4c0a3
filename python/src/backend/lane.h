#pragma once

#include <c10/core/Event.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python/src/backend/channel.h"

namespace lockstep::backend {

struct Operation {
  c10d::OpType type = c10d::OpType::UNKNOWN;
  const char* title = "";  // For errors and the profiler.
  bool asynchronous = true;
  std::vector<at::Tensor> results;
  std::function<void(Channel&)> run;  // Holds every tensor that it uses.
};

// Runs the operations of one route in the order given. The first one connects it.
//
// Its thread runs the asynchronous ones. A caller that would only wait runs its own, which saves two wake-ups. On a
// GPU, to run is to queue on the lane's stream, and the thread then watches the deadline. Any failure ends the whole
// group.
class Lane {
 public:
  Lane(Group& group, Route route, c10::Device device);
  ~Lane();

  [[nodiscard]] c10::Device device() const { return device_; }
  c10::intrusive_ptr<c10d::Work> submit(Operation operation);
  void close();  // Finishes what was submitted, and disconnects.

 private:
  class Work;

  struct Launched {
    c10::intrusive_ptr<Work> work;
    Deadline deadline;
  };

  void serve();
  bool run_next();  // False if nothing was waiting.
  std::exception_ptr attempt(Work& work);
  void retire_launched();
  [[nodiscard]] std::string blame(const Operation& operation, std::string problem) const;

  Group& group_;
  Route route_;
  c10::Device device_;
  std::optional<c10::Stream> stream_;

  std::mutex running_;  // Held while the channel is in use. Taken before mutex_.
  std::optional<Channel> channel_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<c10::intrusive_ptr<Work>> waiting_;
  std::deque<Launched> launched_;
  bool closed_ = false;
  std::thread thread_;
  std::thread::id thread_id_;
};

}  // namespace lockstep::backend
