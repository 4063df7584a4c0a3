#pragma once

#include <optional>

#include "bench/collectives/harness.h"
#include "worker/settings/settings.h"

namespace lockstep {

struct BenchRequest {
  std::function<BenchReport(BenchHarness&)> benchmark;
  Settings settings;  // Those by which the ranks meet.
  BenchHarness::Length length;
  bool json = false;
  std::optional<std::string> answer;  // To a request that runs nothing, such as --help: print it and finish.
};

// Reads the arguments of `lockstep bench`. Throws InputError.
BenchRequest parse_bench_request(std::span<const std::string> arguments);

}  // namespace lockstep
