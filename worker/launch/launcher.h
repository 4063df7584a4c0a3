// Tells from the environment what started this process, and as which rank.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

using Environment = std::map<std::string, std::string, std::less<>>;

// What `lockstep run` tells its workers, beside the token.
inline constexpr const char* kRankVariable = "LOCKSTEP_RANK";
inline constexpr const char* kSizeVariable = "LOCKSTEP_SIZE";
inline constexpr const char* kCoordinatorVariable = "LOCKSTEP_COORDINATOR";

// How the ranks of a launcher find each other.
enum class Meeting : std::uint8_t {
  kOverMpi,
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

// Throws InputError if a launcher's variables make no sense.
Launcher detect_launcher(const Environment& environment);

// Why several ranks that have no way to meet must not start, and what to do.
std::string explain_strangers(const Launcher& launcher);

}  // namespace lockstep
