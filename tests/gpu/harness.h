// All that the GPU tests need of a test framework, so that they build with the CUDA toolkit and NCCL alone.
#pragma once

#include <algorithm>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"

namespace lockstep::harness {

inline constexpr int kSkipped = 77;  // CTest is told to report this status as "skipped".

// Thrown by a case that this machine cannot run.
class Skip : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void expect(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error{"not so: " + claim};
}

// Runs a case and prints its outcome. Returns an exit status.
inline int run(const std::string& name, const std::function<void()>& body) {
  int status = kExitFinished;
  std::string line = "passed   " + name;
  try {
    body();
  } catch (const Skip& skip) {
    status = kSkipped;
    line = "skipped  " + name + ": " + skip.what();
  } catch (const std::exception& error) {
    status = kExitFailed;
    line = "FAILED   " + name + ": " + error.what();
  }
  std::cout << line + "\n" << std::flush;
  return status;
}

// The median seconds that `work` takes when queued back to back. `finish` waits for the queue.
inline double median_seconds(const std::function<void()>& work, const std::function<void()>& finish) {
  constexpr int kCalls = 4;
  std::vector<double> samples(7);
  work();
  finish();
  for (double& sample : samples) {
    const Stopwatch watch;
    for (int call = 0; call < kCalls; ++call) work();
    finish();
    sample = watch.seconds() / kCalls;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

}  // namespace lockstep::harness
