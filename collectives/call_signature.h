// Describes a rank's current collective, so that ranks in different collectives fail rather than mix their data.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace lockstep {

// Sent between ranks as raw bytes.
struct CallSignature {
  // A string of fixed size. A longer one is truncated.
  template <std::size_t kLetters>
  struct Label {
    Label() = default;
    Label(std::string_view spelled) { spelled.copy(letters.data(), kLetters); }
    Label(const char* spelled) : Label(std::string_view{spelled}) {}

    bool operator==(const Label&) const = default;

    std::array<char, kLetters> letters{};
  };

  enum class Counts : std::uint8_t { kAlike, kEachRanksOwn };

  Label<24> name;
  Label<8> operation;
  Label<19> type;  // The element type. Empty if the call has no data.
  Counts counts = Counts::kAlike;
  std::int32_t root = -1;
  std::int64_t count = 0;
  std::uint64_t sizes = 0;  // A hash of any further sizes on which the ranks must agree.
  std::uint64_t number = 0;

  [[nodiscard]] std::uint64_t digest() const;   // Equal if the calls agree.
  [[nodiscard]] std::string described() const;  // "call 7: reduce (MAX) of 4 float32, root 0"
};

static_assert(std::has_unique_object_representations_v<CallSignature>, "padding would spoil the digest");

// The ranks made different collective calls. The message lists each rank's call.
class CallsDiffer : public GroupError {
 public:
  CallsDiffer(std::string in_what_way, std::map<int, std::string> by_rank);
  CallsDiffer(int rank, const CallSignature& call, int peer, const CallSignature& peers_call);

  std::string how;
  std::map<int, std::string> calls;
};

[[nodiscard]] CallsDiffer lengths_differ(int from, std::size_t sent, int to, std::size_t expected);

}  // namespace lockstep
