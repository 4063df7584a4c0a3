#pragma once

#include <memory>
#include <string>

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
};

// What all the lanes of one process group share.
struct Group : GroupOptions {
  explicit Group(GroupOptions options);

  std::string prefix;  // Of its keys in the store.
  AbortSignal abort;
  Console console;
};

}  // namespace lockstep::backend
