// What the back end decides about a group's collectives on a GPU. It knows the card only as a Card, so it runs
// anywhere.
//
// Order. The caller's thread launches each collective, so those of all groups reach the card in the program's order, as
// NCCL requires. This queue's own thread launches nothing.
//
// Failure. A call returns before its collective has run, and the caller goes on to queue whatever uses the result, such
// as an optimizer's step. An abort would let that run on an unfinished sum, here and on the ranks that this one passes
// data to, and nothing can take it off the card. So NCCL is never aborted while the stream is busy: the process ends.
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

// The stream of a group's collectives. Any thread may call, and a call throws if the card has failed.
class Card {
 public:
  // A point on the stream.
  class Mark {
   public:
    virtual ~Mark() = default;
    [[nodiscard]] virtual bool reached() = 0;
    virtual void hold_caller() = 0;  // The calling thread's stream waits for it.
  };

  virtual ~Card() = default;
  virtual void use_on_this_thread() = 0;
  virtual void follow_caller() = 0;  // The stream waits for what the calling thread's stream holds now.
  [[nodiscard]] virtual std::unique_ptr<Mark> mark() = 0;
  [[nodiscard]] virtual bool idle() = 0;
};

// A collective that is on the stream. It may outlive its queue.
class Launch {
 public:
  Launch(std::unique_ptr<Card::Mark> end, std::function<void()> owner)
      : end_(std::move(end)), owner_(std::move(owner)) {}

  [[nodiscard]] bool finished() const { return end_->reached(); }

  // Puts the caller's stream behind it, which makes its memory the caller's again. Throws GroupError if it has failed.
  void hand_over();

  void fail(const std::string& why);
  void release();

 private:
  std::unique_ptr<Card::Mark> end_;
  std::mutex mutex_;
  std::function<void()> owner_;
  std::string failure_;
};

class CardQueue {
 public:
  struct Options {
    Seconds timeout;
    Seconds grace{5};  // For what is on the stream when the group fails.
    std::function<std::string(const char* title, const std::string& problem)> blame;
    std::function<void(const std::string& why)> end_process;
  };

  struct Collective {
    const char* title;
    std::function<void()> queue;    // Owns the memory that it uses.
    std::function<void()> compare;  // With the other ranks' calls, on the queue's thread. Throws if they differ.
  };

  CardQueue(Card& card, AbortSignal& abort, Options options);
  ~CardQueue() { close(); }

  std::shared_ptr<Launch> launch(Collective collective);  // From one thread at a time. Throws GroupError.

  // Fails the group. Returns only if the stream drains, after which NCCL may be aborted.
  void give_up(const std::string& why);

  void settle();  // Waits for the comparisons, no longer than the grace.
  void close();   // Waits for everything.

 private:
  struct Comparison {
    const char* title;
    std::function<void()> compare;
  };

  struct Running {
    const char* title;
    std::shared_ptr<Launch> launch;
    Deadline deadline;
  };

  void watch();
  void compare(const Comparison& comparison);
  void retire();
  std::string fail_launches(const std::string& why);  // Returns the group's first failure.
  void end_process(const std::string& why);

  Card& card_;
  AbortSignal& abort_;
  Options options_;
  std::once_flag ended_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Comparison> comparisons_;
  std::deque<Running> running_;
  // Callers release these. That may need Python's lock, for which the thread that keeps the deadlines must never wait.
  std::vector<std::shared_ptr<Launch>> retired_;
  bool closed_ = false;
  std::thread thread_{[this] { watch(); }};
};

}  // namespace lockstep::backend
