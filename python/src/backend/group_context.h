#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/abort_signal.h"
#include "base/clock.h"
#include "base/console.h"

namespace c10d {
class Store;
}

namespace lockstep::backend {

inline constexpr const char* kDestroyed = "lockstep: this process group has been destroyed";

// The ranks that a communicator connects: the whole group, or one sender and one receiver.
struct Route {
  static constexpr int kEveryone = -1;
  int from = kEveryone;
  int to = kEveryone;

  // In the communicator of two ranks, the sender is rank 0 and the receiver rank 1.
  [[nodiscard]] int group_rank(int rank) const { return from == to ? rank : rank == 0 ? from : to; }
  auto operator<=>(const Route&) const = default;
};

struct GroupOptions {
  std::shared_ptr<c10d::Store> store;
  int rank = 0;
  int size = 1;
  Seconds timeout{0};
  bool tcp_only = false;
  bool startup_test = true;
};

// What all the executors of one process group share.
struct GroupContext : GroupOptions {
  explicit GroupContext(GroupOptions options);

  // A key in the store for each of the first `ranks` ranks.
  [[nodiscard]] std::vector<std::string> keys_for(std::string_view topic, int ranks) const;

  // Waits for the keys, and returns the indices of those still missing. Throws GroupError if the group is aborted.
  [[nodiscard]] std::vector<int> await(const std::vector<std::string>& keys, Seconds longest) const;

  [[nodiscard]] std::string format_error(std::string_view title, std::string_view problem) const;

  std::string prefix;  // Starts each of this group's keys in the store.
  AbortSignal abort;
  Console console;
};

// An error of `route` as a user of PyTorch should read it: with the group's ranks, and without LibTorch's backtrace.
std::string message_of(const std::exception& error, Route route = {});

}  // namespace lockstep::backend
