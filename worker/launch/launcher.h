// Tells from the environment which launcher started this process, as which rank, and how its ranks find each other. A
// new launcher goes in kDetectors, in launcher.cpp, and may need a rule in each function below.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "coordinator/address.h"

namespace lockstep {

using Environment = std::map<std::string, std::string, std::less<>>;

// The variables that `lockstep run` sets for its workers, besides the token.
inline constexpr const char* kRankVariable = "LOCKSTEP_RANK";
inline constexpr const char* kSizeVariable = "LOCKSTEP_SIZE";
inline constexpr const char* kCoordinatorVariable = "LOCKSTEP_COORDINATOR";

// Set to 1, a job that lost a worker exits as failed, so that a supervisor can tell that from a requested stop.
inline constexpr const char* kFailAfterLossVariable = "LOCKSTEP_FAIL_AFTER_LOSS";

// A launcher that starts a job again, after a failure or a time limit, counts the restarts in one of these.
inline constexpr std::array kRestartCountVariables{"SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"};

inline constexpr std::string_view kSrun = "Slurm's srun";

// How the ranks of a launcher find each other.
enum class RendezvousKind : std::uint8_t {
  kMpi,                  // Falls back to kAddress where MPI cannot be used.
  kLauncherCoordinator,  // The launcher runs a coordinator, and gives its address.
  kAddress,              // At an address from the environment, or at the one in --coordinator.
};

struct Launcher {
  std::string_view name;  // Empty if there is none.
  RendezvousKind rendezvous = RendezvousKind::kAddress;
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
};

std::string variable_in(const Environment& environment, std::string_view name);  // Empty if it is not set.

ExitStatus status_after_loss(const Environment& environment);  // For a job that lost a worker and saved the run.

// Throws InputError if a launcher's variables make no sense.
Launcher detect_launcher(const Environment& environment);

bool ends_all_ranks_when_one_dies(const Launcher& launcher, const Environment& environment);

// Where rank 0 listens for the others, for meet_at_rank_zero(). None for a job of one, and where the ranks must use
// PyTorch's store instead, which may hold the port already and needs no token. Throws InputError.
std::optional<Address> find_rank_zero_address(const Launcher& launcher, const Environment& environment, bool has_token);

// The error for several ranks that cannot find each other, with what to do.
std::string explain_no_rendezvous(const Launcher& launcher, std::string_view why_no_mpi = {});

}  // namespace lockstep
