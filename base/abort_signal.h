#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "base/error.h"

namespace lockstep {

// Aborts a group. Any thread may raise it, and every wait of that group polls it at least every 50 ms.
class AbortSignal {
 public:
  // Only the first reason is kept.
  void raise(std::string why) {
    const std::scoped_lock lock{mutex_};
    if (raised()) return;
    why_ = std::move(why);
    raised_.store(true, std::memory_order_release);
  }

  [[nodiscard]] bool raised() const { return raised_.load(std::memory_order_acquire); }

  [[nodiscard]] std::string reason() const { return raised() ? why_ : ""; }
  void throw_if_raised() const {
    if (raised()) throw GroupError{why_};
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> raised_{false};
  std::string why_;
};

}  // namespace lockstep
