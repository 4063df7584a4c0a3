// The baseline for an all-reduce within a host: pinned threads sum their buffers in place, in huge pages, and spin at
// the barriers. It shares no code with the collectives, and has no deadline, no check of its peers and no sleep.
//
// Usage: bare_sum BYTES THREADS SECONDS. Prints the keys of `lockstep bench --json` that apply.
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iostream>
#include <span>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/text.h"
#include "kernels/cpu/memory.h"

#if defined(__x86_64__)
#define LOCKSTEP_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LOCKSTEP_WIDEST_VECTORS
#endif

namespace lockstep {
namespace {

using Line = float __attribute__((vector_size(64)));
constexpr std::size_t kAhead = 16;  // The prefetch distance, in cache lines.

// Walking four prefetched stretches at once keeps more memory requests in flight than a plain loop does.
LOCKSTEP_WIDEST_VECTORS void sum_lines(const std::vector<Line*>& copies, std::size_t first, std::size_t end) {
  constexpr std::size_t kRun = 4;
  const std::size_t stretch = (end - first) / 4 / kRun * kRun;
  std::size_t done = first;
  if (copies.size() == 2) {
    Line* const left = copies[0];
    Line* const right = copies[1];
    done += 4 * stretch;
    for (std::size_t offset = first; offset < first + stretch; offset += kRun) {
      for (std::size_t run = offset; run < done; run += stretch) {
        for (std::size_t at = run; at < run + kRun; ++at) {
          __builtin_prefetch(left + at + kAhead, 1);
          __builtin_prefetch(right + at + kAhead, 1);
          left[at] = right[at] = left[at] + right[at];
        }
      }
    }
  }
  for (std::size_t at = done; at < end; ++at) {
    Line sum{};
    for (const Line* copy : copies) sum += copy[at];
    for (Line* copy : copies) copy[at] = sum;
  }
}

void pin_to_nth_core(std::size_t wanted) {
  cpu_set_t cores{};
  ::sched_getaffinity(0, sizeof cores, &cores);
  for (std::size_t core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &cores) && seen++ != wanted) CPU_CLR(core, &cores);
  }
  ::pthread_setaffinity_np(::pthread_self(), sizeof cores, &cores);
}

class BareSum {
 public:
  BareSum(std::size_t bytes, std::size_t threads) : lines_(bytes / sizeof(Line)), threads_(threads) {
    for (std::size_t index = 0; index < threads; ++index) {
      // Copies at the same offset in their huge pages would compete for the same cache sets and memory banks.
      const std::size_t skew = index * 1120;
      buffers_.push_back(allocate_on_cpu(std::max<std::size_t>((skew + lines_ + kAhead) * sizeof(Line), 4 << 20)));
      copies_.push_back(buffers_.back().as<Line>() + skew);
    }
  }

  // Each call's time on its slowest thread, sorted.
  std::vector<double> time(std::size_t calls) {
    std::vector<std::vector<double>> seconds(threads_, std::vector<double>(calls));
    std::vector<std::jthread> threads;
    threads.reserve(threads_);
    arrivals_ = 0;
    for (std::size_t index = 0; index < threads_; ++index)
      threads.emplace_back([&, index] { run(index, seconds[index]); });
    threads.clear();
    for (const std::vector<double>& theirs : seconds) {
      std::ranges::transform(theirs, seconds[0], seconds[0].begin(), std::ranges::max);
    }
    std::ranges::sort(seconds[0]);
    return seconds[0];
  }

  [[nodiscard]] bool is_right() const {
    const float sum = static_cast<float>(threads_ * (threads_ + 1)) / 2;
    return std::ranges::all_of(copies_, [&](const Line* copy) {
      return std::ranges::all_of(std::span{reinterpret_cast<const float*>(copy), lines_ * 16},
                                 [&](float got) { return got == sum; });
    });
  }

 private:
  void run(std::size_t index, std::vector<double>& seconds) {
    pin_to_nth_core(index);
    const std::vector<float> pattern(16 << 10, static_cast<float>(index + 1));
    std::size_t awaited = 0;
    const auto barrier = [&] {
      awaited += threads_;
      ++arrivals_;
      while (arrivals_ < awaited) continue;
    };
    for (double& one : seconds) {
      for (std::size_t at = 0; at < lines_; at += 1024) {  // Written anew each time, as `lockstep bench` does.
        std::memcpy(copies_[index] + at, pattern.data(), std::min<std::size_t>(1024, lines_ - at) * sizeof(Line));
      }
      barrier();
      const Stopwatch watch;
      sum_lines(copies_, lines_ * index / threads_, lines_ * (index + 1) / threads_);
      barrier();
      one = watch.seconds();
    }
  }

  std::size_t lines_;
  std::size_t threads_;
  std::vector<Buffer> buffers_;
  std::vector<Line*> copies_;
  std::atomic<std::size_t> arrivals_{0};
};

void report(std::size_t bytes, std::size_t threads, double budget) {
  if (bytes == 0 || bytes % sizeof(Line) != 0 || threads < 1 || threads > std::thread::hardware_concurrency()) {
    throw std::invalid_argument{"BYTES is a multiple of 64, and each thread needs a core"};
  }
  BareSum sum{bytes, threads};
  const double estimate = 2 * sum.time(5).front();
  const std::vector<double> seconds = sum.time(static_cast<std::size_t>(std::clamp(budget / estimate, 5.0, 20'000.0)));
  if (!sum.is_right()) throw std::runtime_error{"the sum is wrong"};
  const auto ms = [&](std::size_t percent) { return 1e3 * seconds[seconds.size() * percent / 100]; };
  std::cout << R"({"median_ms":)" << ms(50) << R"(,"p10_ms":)" << ms(10) << R"(,"p90_ms":)" << ms(90) << "}\n";
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::invalid_argument{"usage: bare_sum BYTES THREADS SECONDS"};
    lockstep::report(lockstep::parse_byte_size(argv[1]), std::stoul(argv[2]), std::stod(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "bare_sum: " << error.what() << '\n';
    return 1;
  }
}
