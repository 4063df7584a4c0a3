#include "worker/status/link_speeds.h"

#include <algorithm>

#include "collectives/host_values.h"

namespace lockstep::status {

std::vector<double> measure_link_speeds(Communicator& communicator, Link known) {
  constexpr double kSecondsEach = 0.02;
  constexpr int kRepeats = 4;
  const auto bytes =
      static_cast<std::size_t>(std::clamp<double>(known.bytes_per_second * kSecondsEach, 1 << 18, 1 << 22));
  const int rank = communicator.rank();
  const int size = communicator.size();
  const int previous = (rank + size - 1) % size;
  // In a ring of odd size the last rank and rank 0 are both even, so the last needs a round of its own.
  const auto round_of = [&](int sender) { return sender == size - 1 && size % 2 == 1 ? 2 : sender % 2; };

  HostValues host{communicator};
  const Buffer memory = communicator.device().allocate(bytes);
  communicator.device().zero(memory.data(), bytes);
  const Send send{(rank + 1) % size, {memory.data(), bytes}};
  const Receive receive{previous, {memory.data(), bytes}};
  const Send ready{previous, {memory.data(), 1}};
  const Receive until_ready{send.to, {memory.data(), 1}};
  std::vector<double> speeds(size);
  for (int round = 0; round < 2 + (size % 2); ++round) {
    const std::size_t sends = round_of(rank) == round ? 1 : 0;
    const std::size_t receives = round_of(previous) == round ? 1 : 0;
    // The sender waits until the receiver is ready, so no data sits in a socket's buffer before the timing starts.
    const auto transfer = [&](int repeats) {
      communicator.exchange({&ready, receives}, {&until_ready, sends});
      communicator.wait();
      for (int repeat = 0; repeat < repeats; ++repeat) communicator.exchange({&send, sends}, {&receive, receives});
      communicator.wait();
    };
    host.barrier();
    transfer(1);  // Opens the connection, and uses up the initial burst that a rate-limited link allows.
    const Stopwatch watch;
    transfer(kRepeats);
    if (receives > 0) speeds[previous] = kRepeats * static_cast<double>(bytes) / std::max(watch.seconds(), 1e-9);
  }
  host.sum(speeds);
  return speeds;
}

}  // namespace lockstep::status
