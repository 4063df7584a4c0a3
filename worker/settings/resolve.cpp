#include "worker/settings/resolve.h"

#include <algorithm>

namespace lockstep {
namespace {

// More micro-batches would give more workers something to do, but each costs a forward and a backward pass.
std::int64_t default_exact_micro_batch(std::int64_t batch) {
  constexpr std::int64_t kMicroBatches = 4;
  constexpr std::int64_t kLeastSamples = 2;
  return std::min(std::max((batch + kMicroBatches - 1) / kMicroBatches, kLeastSamples), batch);
}

}  // namespace

InheritedSettings inherited_from(const Settings& run) {
  return {.micro_batch = run.exact ? run.micro_batch : 0,
          .threads = run.exact ? run.threads : 0,
          .tf32_is_off = run.tf32_is_named && !run.tf32,
          .cudnn_autotune_is_off = run.cudnn_autotune_is_named && !run.cudnn_autotune};
}

Settings inherit(Settings asked, const InheritedSettings& inherited) {
  // A switch that a run stored as off stays off. Older runs began when off was the default.
  asked.tf32_is_named |= inherited.tf32_is_off;
  asked.cudnn_autotune_is_named |= inherited.cudnn_autotune_is_off;
  if (!asked.exact) return asked;
  // Both change the rounding, so in an exact run neither may depend on the number of workers or cores.
  if (asked.micro_batch == 0) {
    asked.micro_batch = inherited.micro_batch > 0 ? inherited.micro_batch : default_exact_micro_batch(asked.batch);
  }
  if (asked.threads == 0) asked.threads = std::max<std::int64_t>(inherited.threads, 1);
  return asked;
}

Settings resolve(Settings shared, const HostFacts& host) {
  // On a CPU the model gets the cores. With a card, one core drives the card and the rest load input.
  if (shared.threads == 0) shared.threads = host.has_card ? 1 : host.cores;
  if (shared.loader_threads == 0) shared.loader_threads = host.has_card ? std::max(host.cores - 1, 1) : 1;
  if (!host.has_precision) shared.precision = Precision::kFp32;
  return shared;
}

}  // namespace lockstep
