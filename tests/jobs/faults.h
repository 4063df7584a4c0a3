// Faults that the probe injects into itself. The environment names them, so that they are no part of a run's settings.
//   PROBE_FAULT  which one    PROBE_RANK  on which rank (default: all)    PROBE_AT  in which of its passes, from 1
//   PROBE_DELAY  the milliseconds that a slow fault adds to each sample (default: 2)
// "kill-at-message" and "kill-at-sync" count the TCP messages or the syncs of files from that pass on, up to
// PROBE_COUNT. "slow-spell" is "slow" on all ranks, and 12 times as slow on PROBE_RANK until its pass PROBE_AT.
#pragma once

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace lockstep::probe {

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

inline std::string own_rank() { return variable("LOCKSTEP_RANK", variable("OMPI_COMM_WORLD_RANK", "0").c_str()); }

inline bool has_fault(const std::string& name) {
  return variable("PROBE_FAULT") == name && variable("PROBE_RANK", own_rank().c_str()) == own_rank();
}

inline bool has_fault(const std::string& name, std::int64_t pass) {
  return has_fault(name) && pass == std::stoll(variable("PROBE_AT", "1"));
}

inline void sleep_for_each_of(std::int64_t samples) {
  std::this_thread::sleep_for(std::chrono::milliseconds{samples * std::stoll(variable("PROBE_DELAY", "2"))});
}

inline void set_limit(int resource, rlim_t most) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0) std::abort();
  limit.rlim_cur = std::min(most, limit.rlim_max);
  if (setrlimit(resource, &limit) != 0) std::abort();
}

// From here on, the system really refuses memory beyond this much more.
inline void leave_address_space(rlim_t bytes) {
  rlim_t pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages;
  set_limit(RLIMIT_AS, (pages * static_cast<rlim_t>(getpagesize())) + bytes);
}

inline std::atomic<std::int64_t> passes_begun{0};  // It is global for the sake of the C library's functions.

// Counts only the trainer's own thread, as those of gRPC keep their own time.
inline void count_down_to(const std::string& name) {
  static std::int64_t count = 0;
  if (syscall(SYS_gettid) != getpid() || !has_fault(name) || passes_begun < std::stoll(variable("PROBE_AT", "1")))
    return;
  if (++count != std::stoll(variable("PROBE_COUNT"))) return;
  std::this_thread::sleep_for(std::chrono::milliseconds{200});  // The others get as far as they can without it.
  kill(getpid(), SIGKILL);
}

inline void inject_process_faults(std::int64_t pass) {
  passes_begun = pass;
  if (has_fault("sigterm", pass)) kill(getpid(), SIGTERM);
  if (has_fault("sigint", pass)) kill(getpid(), SIGINT);
  if (has_fault("sigusr1", pass)) kill(getpid(), SIGUSR1);
  if (has_fault("sigkill", pass)) kill(getpid(), SIGKILL);
  if (has_fault("sigstop", pass)) kill(getpid(), SIGSTOP);
  while (has_fault("deadlock", pass)) pause();
  if (has_fault("throw", pass)) throw std::runtime_error{"the probe was told to throw"};
  if (has_fault("disk-full", pass)) set_limit(RLIMIT_FSIZE, 16 << 10);
  if (has_fault("disk-full-until")) {
    set_limit(RLIMIT_FSIZE, pass < std::stoll(variable("PROBE_AT")) ? 16 << 10 : RLIM_INFINITY);
  }
  if (has_fault("address-space", pass)) leave_address_space(rlim_t{3} << 30);
}

}  // namespace lockstep::probe
