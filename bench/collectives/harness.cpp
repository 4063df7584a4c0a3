#include "bench/collectives/harness.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace lockstep {

BenchTiming BenchHarness::time(const BenchWork& work) {
  call(work);
  check(work);

  const Stopwatch warm_up;
  call(work);
  call(work);
  double seconds_a_call = warm_up.seconds() / 2;
  take_greatest({&seconds_a_call, 1});
  const double affordable = std::clamp(length_.seconds / seconds_a_call, 5.0, 20'000.0);

  std::vector<double> seconds(length_.calls > 0 ? length_.calls : static_cast<std::int64_t>(affordable));
  for (double& one : seconds) one = call(work);
  check(work);

  take_greatest(seconds);
  std::ranges::sort(seconds);
  const auto percentile_ms = [&](std::size_t percent) { return 1e3 * seconds[seconds.size() * percent / 100]; };
  auto bytes_sent = static_cast<double>(last_bytes_sent_);
  take_greatest({&bytes_sent, 1});
  return {.median_ms = percentile_ms(50),
          .p10_ms = percentile_ms(10),
          .p90_ms = percentile_ms(90),
          .calls = std::ssize(seconds),
          .max_bytes_sent = static_cast<std::int64_t>(bytes_sent)};
}

void BenchHarness::take_greatest(std::span<double> values) {
  for (const std::string& theirs : values_.all_gather({reinterpret_cast<char*>(values.data()), values.size_bytes()})) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      double value = 0;
      std::memcpy(&value, theirs.data() + index * sizeof value, sizeof value);
      values[index] = std::max(values[index], value);
    }
  }
}

double BenchHarness::call(const BenchWork& work) {
  if (work.prepare) work.prepare();
  // A rank may fall asleep in the first barrier, and so leave it late. The second starts the ranks together.
  values_.barrier();
  values_.barrier();
  const std::uint64_t sent_before = communicator_.bytes_sent();
  const Stopwatch watch;
  work.run();
  communicator_.wait();
  const double seconds = watch.seconds();
  last_bytes_sent_ = communicator_.bytes_sent() - sent_before;
  return seconds;
}

void BenchHarness::check(const BenchWork& work) {
  std::int64_t wrong = work.is_right() ? 0 : 1;
  values_.sum({&wrong, 1});
  if (wrong == 0) return;
  throw std::runtime_error{text("the result was wrong on ", wrong, " of ", counted(communicator_.size(), "rank"),
                                ". Try another --transport to find the faulty path.")};
}

}  // namespace lockstep
