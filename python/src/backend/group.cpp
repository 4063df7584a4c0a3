#include "python/src/backend/group.h"

#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/text.h"

namespace lockstep::backend {

// A group that is destroyed and made again has the same store, with the keys of the last one still in it.
Group::Group(GroupOptions options)
    : GroupOptions(std::move(options)), prefix(text("lockstep/", (store->add("lockstep/joined", 1) - 1) / size, '/')) {}

// The store's own wait cannot be aborted, and shuts out the other lanes, whose keys a peer may need first.
std::vector<int> Group::await(const std::vector<std::string>& keys, Seconds longest) const {
  constexpr Seconds kLongestPause{0.02};
  const Deadline deadline = Deadline::after(longest);
  std::vector<int> missing;
  for (Seconds pause{1e-4}; !store->check(keys); pause = std::min(1.5 * pause, kLongestPause)) {
    abort.throw_if_raised();
    if (deadline.passed()) {
      for (int place = 0; place < std::ssize(keys); ++place) {
        if (!store->check({keys[place]})) missing.push_back(place);
      }
      break;
    }
    std::this_thread::sleep_for(pause);
  }
  return missing;
}

std::string Group::blame(std::string_view title, std::string problem) const {
  constexpr std::string_view kWorkersFlag = "--stall-timeout";
  if (const std::size_t at = problem.find(kWorkersFlag); at != std::string::npos) {
    problem.replace(at, kWorkersFlag.size(), "the group's timeout where it is made");
  }
  return text(title, " on rank ", rank, " of ", size, ": ", problem);
}

std::string message_of(const std::exception& error) {
  const auto* torchs = dynamic_cast<const c10::Error*>(&error);
  return torchs != nullptr ? torchs->what_without_backtrace() : error.what();
}

}  // namespace lockstep::backend
