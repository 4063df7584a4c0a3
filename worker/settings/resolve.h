// Turns the settings that were asked for into those that a worker runs with. Nothing changes them afterwards.
#pragma once

#include "worker/settings/settings.h"

namespace lockstep {

// What an earlier start of the run has fixed. It comes from the run's folder, or from the job that a worker joins.
struct InheritedSettings {
  std::int64_t micro_batch = 0;  // These two are zero unless the run is exact.
  std::int64_t threads = 0;
  bool tf32_is_off = false;
  bool cudnn_autotune_is_off = false;
};

struct HostFacts {
  int cores = 1;  // This worker's share.
  bool has_card = false;
  bool has_precision = true;  // Whether the device has instructions for --precision.
};

InheritedSettings inherited_from(const Settings& run);

// The settings that all workers share and that the run stores. An "auto" that depends on the host stays "auto", so that
// it is worked out anew on the next machine.
Settings inherit(Settings asked, const InheritedSettings& inherited);

// Those settings as they apply on one host.
Settings resolve(Settings shared, const HostFacts& host);

}  // namespace lockstep
