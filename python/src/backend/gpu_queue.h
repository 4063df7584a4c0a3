// Orders a group's GPU collectives and handles their failures. It sees only a GpuStream, so it is tested without a GPU.
//
// Order. The caller's thread launches each collective, so those of all groups reach the GPU in the program's order, as
// NCCL requires. This queue's own thread launches nothing.
//
// Failure. A call returns before its collective has run, and the caller goes on to queue work that uses the result,
// such as an optimizer's step. Queued work cannot be cancelled, so an abort would let it run on an unfinished sum, here
// and on the ranks that this one sends to. So NCCL is never aborted while the stream is busy: the process exits
// instead.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/abort_signal.h"
#include "base/clock.h"

namespace lockstep::backend {

// The stream of a group's collectives. Any thread may call, and a call throws if the GPU has failed.
class GpuStream {
 public:
  // A point on the stream.
  class Mark {
   public:
    virtual ~Mark() = default;
    [[nodiscard]] virtual bool reached() = 0;
    virtual void block_caller() = 0;  // Makes the calling thread's stream wait for this point.
  };

  virtual ~GpuStream() = default;
  virtual void use_on_this_thread() = 0;
  virtual void follow_caller() = 0;  // Makes this stream wait for the work now on the calling thread's stream.
  [[nodiscard]] virtual std::unique_ptr<Mark> mark() = 0;
  [[nodiscard]] virtual bool idle() = 0;
};

// A collective that is on the stream. It may outlive its queue.
class PendingCollective {
 public:
  PendingCollective(std::unique_ptr<GpuStream::Mark> end, std::function<void()> owner)
      : end_(std::move(end)), owner_(std::move(owner)) {}

  [[nodiscard]] bool finished() const { return end_->reached(); }

  // Makes the caller's stream wait for the collective, and releases its memory. Throws GroupError if it has failed.
  void join_caller();

  void fail(const std::string& why);
  void release();

 private:
  std::unique_ptr<GpuStream::Mark> end_;
  std::mutex mutex_;
  std::function<void()> owner_;
  std::string failure_;
};

class GpuQueue {
 public:
  struct Options {
    Seconds timeout;
    Seconds grace{5};  // How long the stream may take to drain after the group fails.
    std::function<std::string(const char* title, const std::string& problem)> format_error;
    std::function<void(const std::string& why)> end_process;
  };

  struct Collective {
    const char* title;
    std::function<void()> queue;    // Puts it on the stream. Owns the memory that it uses.
    std::function<void()> compare;  // Compares all ranks' calls, on the queue's thread. Throws if they differ.
  };

  GpuQueue(GpuStream& gpu, AbortSignal& abort, Options options);
  ~GpuQueue() { close(); }

  std::shared_ptr<PendingCollective> launch(Collective collective);  // From one thread at a time. Throws GroupError.

  // Fails the group. Returns only if the stream drains, after which NCCL may be aborted.
  void fail_group(const std::string& why);

  void wait_for_comparisons();  // Waits no longer than the grace period.
  void close();                 // Waits for all comparisons and collectives.

 private:
  struct Running {
    const char* title;
    std::shared_ptr<PendingCollective> launch;
    Deadline deadline;
  };

  void watch();
  void compare(const Collective& comparison);
  void retire();
  std::string fail_launches(const std::string& why);  // Returns the group's first failure.
  void end_process(const std::string& why);

  GpuStream& gpu_;
  AbortSignal& abort_;
  Options options_;
  std::once_flag ended_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Collective> comparisons_;
  std::deque<Running> running_;
  // Callers' threads release these. Releasing may need the GIL, for which the watchdog thread must never wait.
  std::vector<std::shared_ptr<PendingCollective>> retired_;
  bool closed_ = false;
  std::thread thread_{[this] { watch(); }};
};

}  // namespace lockstep::backend
