#pragma once

#include <optional>

#include "bench/collectives/harness.h"
#include "worker/settings/settings.h"

namespace lockstep {

struct BenchRequest {
  std::function<BenchReport(BenchHarness&)> benchmark;
  Settings settings;  // Only the settings by which the ranks connect are used.
  BenchHarness::Length length;
  bool json = false;
  std::optional<std::string> answer;  // For a request that runs nothing, such as --help: the text to print.
};

// Reads the arguments of `lockstep bench`. Throws InputError.
BenchRequest parse_bench_request(std::span<const std::string> arguments);

}  // namespace lockstep
