#include "collectives/own_transfers.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep {

void require_rank(int rank, int size) {
  if (rank < 0 || rank >= size) throw std::invalid_argument{text("a group of ", size, " has no rank ", rank)};
}

void make_own_transfers(Communicator& communicator, std::span<const Send> sends, std::span<const Receive> receives) {
  const int rank = communicator.rank();
  for (const Send& send : sends) require_rank(send.to, communicator.size());
  for (const Receive& receive : receives) require_rank(receive.from, communicator.size());

  const auto is_own = [rank](const Receive& receive) { return receive.from == rank && !receive.bytes.empty(); };
  const auto unmatched = [rank] {
    return std::invalid_argument{text("what rank ", rank, " sends to itself is not what it receives from itself")};
  };
  auto receive = std::ranges::find_if(receives, is_own);
  for (const Send& send : sends) {
    if (send.to != rank || send.bytes.empty()) continue;
    if (receive == receives.end() || receive->bytes.size() != send.bytes.size()) throw unmatched();
    if (receive->bytes.data() != send.bytes.data()) {
      communicator.device().copy(receive->bytes.data(), send.bytes.data(), send.bytes.size());
    }
    receive = std::find_if(receive + 1, receives.end(), is_own);
  }
  if (receive != receives.end()) throw unmatched();
}

}  // namespace lockstep
