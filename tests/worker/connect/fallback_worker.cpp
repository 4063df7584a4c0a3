// A worker whose GPUs are the CPU and whose NCCL is the stand-in. It connects, sums, and prints a line of JSON. It is
// also its own probe, if LOCKSTEP_PROGRAM names it. Its arguments are any of "nccl", "untested" and "hasty".
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

#include <iostream>
#include <set>

#include "base/console.h"
#include "collectives/host_values.h"
#include "tests/worker/connect/stand_ins.h"
#include "worker/connect/probe_child.h"
#include "worker/membership/launch.h"

// Aborts if a process is started after MPI, which some of MPI's fabrics do not allow.
extern "C" int posix_spawnp(pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions,
                            const posix_spawnattr_t* attrp, char* const* argv, char* const* envp) {
  int running = 0;
  if (void* const ask = dlsym(RTLD_DEFAULT, "MPI_Initialized")) reinterpret_cast<int (*)(int*)>(ask)(&running);
  if (running != 0) std::abort();
  const auto real = reinterpret_cast<decltype(&posix_spawnp)>(dlsym(RTLD_NEXT, "posix_spawnp"));
  return real(pid, file, actions, attrp, argv, envp);
}

namespace lockstep {
namespace {

constexpr int kCards = 8;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int run(const std::set<std::string>& arguments) {
  if (arguments.contains("probe")) serve_as_probe(StandInGpus{kCards});
  Console console;
  Launch launch;
  if (!launch.agree_to_start(std::nullopt, console)) return kExitBadInput;
  const Settings settings{.transport = arguments.contains("nccl") ? TransportChoice::kNccl : TransportChoice::kAuto,
                          .coordinator = variable("LADDER_COORDINATOR"),
                          .stall_timeout = arguments.contains("hasty") ? 5.0 : 600.0,
                          .startup_test = !arguments.contains("untested")};
  Member member{launch, settings, console, std::make_unique<StandInGpus>(kCards)};
  try {
    const auto communicator = member.connect();
    std::int64_t sum = member.rank() + 1;
    HostValues{*communicator}.sum({&sum, 1});
    const bool has_children = ::waitpid(-1, nullptr, WNOHANG) >= 0;
    std::cout << text(R"({"rank": )", member.rank(), R"(, "sum": )", sum, R"(, "children": )", has_children,
                      R"(, "transport": ")", communicator->transport(), R"(", "disabled": ")",
                      variable("NCCL_P2P_DISABLE"), variable("NCCL_SHM_DISABLE"), R"(", "interface": ")",
                      variable("NCCL_SOCKET_IFNAME"), "\"}\n")
              << std::flush;
    member.leave();
    return kExitFinished;
  } catch (const GroupError& error) {
    console.error(member.explain(error));
    return kExitFailed;
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run({argv + 1, argv + argc}); }
