// Tells from the environment what started this process, and as which rank.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lockstep {

using Environment = std::map<std::string, std::string, std::less<>>;

// What `lockstep run` tells its workers, beside the token.
inline constexpr const char* kRankVariable = "LOCKSTEP_RANK";
inline constexpr const char* kSizeVariable = "LOCKSTEP_SIZE";
inline constexpr const char* kCoordinatorVariable = "LOCKSTEP_COORDINATOR";

// For a supervisor that retries failures, and must tell a loss from a stop that was asked for.
inline constexpr const char* kFailAfterLossVariable = "LOCKSTEP_FAIL_AFTER_LOSS";

// The names of the launchers that have rules of their own.
inline constexpr std::string_view kSrun = "Slurm's srun";
inline constexpr std::string_view kIndexedJob = "a Kubernetes Indexed Job";
inline constexpr std::string_view kTfConfig = "TF_CONFIG's cluster";

// How the ranks of a launcher find each other.
enum class Meeting : std::uint8_t {
  kOverMpi,  // Or, where no MPI can be used, in the last way.
  kAtLaunchersCoordinator,
  kAtStoreOrNamedCoordinator,
};

struct Launcher {
  std::string_view name;  // Empty if there is none.
  Meeting meeting = Meeting::kAtStoreOrNamedCoordinator;
  int rank = 0;
  int size = 1;
  std::optional<int> local_rank;
};

std::string variable_in(const Environment& environment, std::string_view name);  // Empty if it is not set.

ExitStatus status_after_loss(const Environment& environment);  // Once the run is saved.

// Throws InputError if a launcher's variables make no sense.
Launcher detect_launcher(const Environment& environment);

// Why several ranks that have no way to meet must not start, and what to do.
std::string explain_strangers(const Launcher& launcher, std::string_view why_no_mpi = {});

}  // namespace lockstep
