// All-reduces buckets on a thread of its own, in order, while backward continues.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "worker/trainer/wire.h"

namespace lockstep {

class BucketSender {
 public:
  // `compute` is the queue in which the sums are written. Nothing else may use the communicator from the first
  // release until finish() returns.
  BucketSender(Communicator& communicator, Device& compute, std::vector<Bucket> buckets, Wire& wire);

  [[nodiscard]] std::size_t released() const { return released_; }
  void release_up_to(std::size_t end);
  void release_all() { release_up_to(buckets_.size()); }

  // Returns when all buckets are in the communicator's queue, and resets for reuse. Rethrows the thread's error.
  void finish();

 private:
  void run_thread(const std::stop_token& stop);

  Communicator& communicator_;
  Device& compute_;
  std::vector<Bucket> buckets_;
  Wire& wire_;
  std::vector<std::unique_ptr<Event>> filled_;  // By bucket.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t released_ = 0;
  std::size_t sent_ = 0;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace lockstep
