#include "base/affinity.h"

#include <sched.h>

#include <array>

namespace lockstep {
namespace {

// One cpu_set_t is too short for a kernel built for over 1,024 cores.
using Mask = std::array<cpu_set_t, kMostCores / CPU_SETSIZE>;

}  // namespace

CoreSet allowed_cores(pid_t process) {
  Mask mask{};
  CoreSet cores;
  if (::sched_getaffinity(process, sizeof mask, mask.data()) != 0) return cores;
  for (int core = 0; core < kMostCores; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) cores.insert(core);
  }
  return cores;
}

void confine_this_thread(const CoreSet& cores) {
  Mask mask{};
  for (const int core : cores) CPU_SET_S(core, sizeof mask, mask.data());
  ::sched_setaffinity(0, sizeof mask, mask.data());  // A failure is ignored, since it costs only speed.
}

}  // namespace lockstep
