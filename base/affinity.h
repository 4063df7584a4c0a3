// The cores on which a process may run. A core is whatever the kernel numbers as a CPU.
#pragma once

#include <sys/types.h>

#include <set>

namespace lockstep {

using CoreSet = std::set<int>;

inline constexpr int kMostCores = 8192;

CoreSet allowed_cores(pid_t process = 0);        // 0 means the calling thread. Empty if it cannot be read.
void confine_this_thread(const CoreSet& cores);  // Threads that it starts later inherit this.

}  // namespace lockstep
