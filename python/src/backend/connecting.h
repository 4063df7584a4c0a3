// Makes communicators, over PyTorch's store. All the ranks of one call its function together.
#pragma once

#include <c10/core/Stream.h>

#include <functional>

#include "collectives/communicator.h"
#include "python/src/backend/group.h"

namespace lockstep::backend {

// Who talks: the whole group, or one rank to another.
struct Route {
  static constexpr int kEveryone = -1;

  int from = kEveryone;
  int to = kEveryone;

  auto operator<=>(const Route&) const = default;
};

// Between two ranks, the sender is the communicator's rank 0. The whole group connects first: it makes the start-up
// test, whose verdict holds for all later routes.
std::unique_ptr<Communicator> connect_hosts(Group& group, Route route);

// Whether the sender has begun to connect.
bool is_connecting(const Group& group, Route route);

struct CardLinks {
  std::unique_ptr<Communicator> cards;  // Its work goes on the stream.
  std::unique_ptr<Communicator> hosts;  // On which to compare the calls.
};

CardLinks connect_cards(Group& group, c10::Stream stream, const std::function<void(const std::string&)>& before_abort);

}  // namespace lockstep::backend
