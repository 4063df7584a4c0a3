#pragma once

#include <chrono>

namespace lockstep {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class Deadline {
 public:
  static Deadline after(Seconds wait) { return Deadline{Clock::now() + std::chrono::ceil<Clock::duration>(wait)}; }

  [[nodiscard]] bool passed() const { return Clock::now() >= when_; }
  [[nodiscard]] Clock::time_point when() const { return when_; }

 private:
  explicit Deadline(Clock::time_point when) : when_(when) {}

  Clock::time_point when_;
};

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return Seconds{Clock::now() - start_}.count(); }

  // Returns the seconds so far, and restarts the stopwatch.
  double lap() {
    const Clock::time_point before = start_;
    start_ = Clock::now();
    return Seconds{start_ - before}.count();
  }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace lockstep
