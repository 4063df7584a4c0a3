#include "python/src/backend/group_context.h"

#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/text.h"
#include "collectives/waiting.h"

namespace lockstep::backend {

// The prefix is unique, since a group that is destroyed and made again gets the same store, with the old keys in it.
GroupContext::GroupContext(GroupOptions options)
    : GroupOptions(std::move(options)), prefix(text("lockstep/", (store->add("lockstep/joined", 1) - 1) / size, '/')) {}

std::vector<std::string> GroupContext::keys_for(std::string_view topic, int ranks) const {
  std::vector<std::string> keys(ranks);
  for (int index = 0; index < ranks; ++index) keys[index] = text(prefix, topic, '/', index);
  return keys;
}

// Polls, since the store's own wait cannot be aborted, and blocks other executors whose keys a peer may need first.
std::vector<int> GroupContext::await(const std::vector<std::string>& keys, Seconds longest) const {
  constexpr Seconds kLongestPause{0.02};
  const Deadline deadline = Deadline::after(longest);
  std::vector<int> missing;
  for (Seconds pause{1e-4}; !store->check(keys); pause = std::min(1.5 * pause, kLongestPause)) {
    abort.throw_if_raised();
    if (deadline.passed()) {
      for (int index = 0; index < std::ssize(keys); ++index) {
        if (!store->check({keys[index]})) missing.push_back(index);
      }
      break;
    }
    std::this_thread::sleep_for(pause);
  }
  return missing;
}

std::string GroupContext::format_error(std::string_view title, std::string_view problem) const {
  return text(title, " on rank ", rank, " of ", size, ": ", problem);
}

std::string message_of(const std::exception& error, Route route) {
  if (const auto* peer_error = dynamic_cast<const PeerError*>(&error)) {
    PeerError::Fields fields = peer_error->fields;
    fields.rank = route.group_rank(fields.rank);
    fields.peer = route.group_rank(fields.peer);
    return fields.message("the group's timeout where it is made");
  }
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

}  // namespace lockstep::backend
