#include "collectives/link.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/median.h"
#include "collectives/host_values.h"

namespace lockstep {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kMiB = 1024 * kKiB;

// Each rank sends to the rank this far ahead. A long distance makes most transfers leave their host. Being coprime with
// the group's size, it links all ranks in one cycle, so some transfer crosses hosts wherever the ranks are.
int probe_distance(int size) {
  int distance = size / 2;
  while (std::gcd(distance, size) != 1) --distance;
  return distance;
}

class Probe {
 public:
  explicit Probe(Communicator& communicator) : communicator_(communicator), values_(communicator) {}

  // Returns the slowest rank's median time for transfers made back to back.
  double seconds(std::size_t bytes, int repeats) {
    Device& device = communicator_.device();
    if (memory_.size() < 2 * bytes) {
      memory_ = device.allocate(2 * bytes);
      device.zero(memory_.data(), 2 * bytes);
    }
    const int rank = communicator_.rank();
    const int size = communicator_.size();
    const int distance = probe_distance(size);
    const Send send{(rank + distance) % size, {memory_.data(), bytes}};
    const Receive receive{(rank + size - distance) % size, {memory_.data() + bytes, bytes}};

    values_.barrier();
    std::vector<double> times(repeats);
    Stopwatch watch;
    for (double& time : times) {
      communicator_.exchange({&send, 1}, {&receive, 1});
      communicator_.wait();
      time = watch.lap();
    }
    std::vector<double> by_rank(size);
    by_rank[rank] = median(std::move(times));
    values_.sum(by_rank);
    return std::max(std::ranges::max(by_rank), 1e-9);
  }

 private:
  Communicator& communicator_;
  HostValues values_;
  Buffer memory_;
};

}  // namespace

Link measure_link(Communicator& communicator) {
  if (communicator.size() == 1) return {.latency_seconds = 0, .bytes_per_second = 1e12};
  Probe probe{communicator};
  const double latency = probe.seconds(8, 15);

  // A rate-limited link lets a burst through at full speed. Growing the transfers until they are slow uses up that
  // burst, and taking the median of the last series drops the one transfer that may still have gained from it.
  constexpr double kLongEnough = 4e-3;
  const std::size_t largest = communicator.device().is_host() ? 2 * kMiB : 32 * kMiB;
  std::size_t bytes = 128 * kKiB;
  while (bytes < largest && probe.seconds(bytes, 1) < kLongEnough) bytes *= 2;
  const double seconds = probe.seconds(bytes, 5);
  return {.latency_seconds = latency,
          .bytes_per_second = static_cast<double>(bytes) / std::max(seconds - latency, seconds / 2)};
}

std::size_t bucket_bytes_for(Link link, int ranks) {
  // A ring takes 2(n-1) latencies and 2(n-1)/n of the bytes' time. In training a message also has to wake a thread,
  // which a tight loop of probes does not show.
  constexpr double kWakeUpSeconds = 30e-6;
  constexpr double kBytesTimeOverLatency = 10;
  const double bytes = kBytesTimeOverLatency * ranks * (link.latency_seconds + kWakeUpSeconds) * link.bytes_per_second;
  return static_cast<std::size_t>(std::clamp<double>(bytes, 512 * kKiB, 32 * kMiB)) / (4 * kKiB) * (4 * kKiB);
}

}  // namespace lockstep
