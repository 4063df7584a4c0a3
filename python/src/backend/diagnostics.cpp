#include "python/src/backend/diagnostics.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/text.h"

namespace lockstep::backend {

std::optional<CallsDiffer> collect_calls(GroupContext& group, std::string_view topic, const CallSignature& mine,
                                         const std::exception& error, const std::function<void()>& disconnect) {
  constexpr Seconds kTimeToAnswer{2};
  const std::vector<std::string> keys = group.keys_for(text("calls/", topic), group.size);
  const std::string how = text(group.prefix, "calls/", topic, "/how");
  c10d::Store& store = *group.store;
  std::optional<CallsDiffer> differ;
  if (const auto* seen = dynamic_cast<const CallsDiffer*>(&error)) differ = *seen;
  try {
    if (differ) {
      for (const auto& [rank, call] : differ->calls) store.set(keys[rank], call);
      store.set(how, differ->how);
    }
    if (store.check({how})) {  // This round trip also ensures that the store has the values set above.
      if (!store.check({keys[group.rank]})) store.set(keys[group.rank], mine.described());
      differ = CallsDiffer{store.get_to_str(how), differ ? differ->calls : std::map<int, std::string>{}};
      disconnect();
      const std::vector<int> missing = group.await(keys, kTimeToAnswer);
      std::map<int, std::string> calls;
      for (int rank = 0; rank < group.size; ++rank) {
        calls[rank] = std::ranges::binary_search(missing, rank) ? "no answer" : store.get_to_str(keys[rank]);
      }
      differ = CallsDiffer{differ->how, std::move(calls)};
    }
  } catch (const std::exception& lost) {  // The rank that served the store may have exited.
    if (differ) group.console.detail(text("the other ranks' calls are not known: ", message_of(lost)));
  }
  disconnect();
  return differ;
}

void require_all_arrived(const GroupContext& group, std::uint64_t barrier, Seconds timeout) {
  const std::vector<std::string> keys = group.keys_for(text("barrier/", barrier), group.size);
  group.store->set(keys[group.rank], "here");
  const std::vector<int> missing = group.await(keys, timeout);
  if (missing.empty()) return;
  // The message begins as Gloo's does, for the scripts and people that search logs for it.
  throw GroupError{text(missing.size() == 1 ? "Rank " : "Ranks ", joined(missing),
                        " failed to pass monitoredBarrier in ", timeout.count(),
                        " s. Look there for a hang, or for a branch that skips a collective.")};
}

}  // namespace lockstep::backend
