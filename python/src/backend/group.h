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

struct GroupOptions {
  std::shared_ptr<c10d::Store> store;
  int rank = 0;
  int size = 1;
  Seconds timeout{0};
  bool tcp_only = false;
  bool startup_test = true;
};

// What all the lanes of one process group share.
struct Group : GroupOptions {
  explicit Group(GroupOptions options);

  // Returns the places of those keys that are still not in the store. Throws GroupError if the group is aborted.
  [[nodiscard]] std::vector<int> await(const std::vector<std::string>& keys, Seconds longest) const;

  [[nodiscard]] std::string blame(std::string_view title, std::string problem) const;

  std::string prefix;  // Of its keys in the store.
  AbortSignal abort;
  Console console;
};

std::string message_of(const std::exception& error);  // Without LibTorch's backtrace.

}  // namespace lockstep::backend
