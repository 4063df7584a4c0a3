#pragma once

#include <string>
#include <vector>

#include "collectives/elements.h"
#include "collectives/transport/transport.h"
#include "kernels/device.h"

namespace lockstep {

// The dense all-reduce and broadcast algorithms, among some or all of a transport's ranks.
class RingGroup {
 public:
  // `members` includes this rank, and is the same list on each of them.
  RingGroup(Transport& transport, std::vector<int> members, Device& cpu);

  [[nodiscard]] static std::string algorithm(std::size_t bytes);

  // Begins a call whose signature is passed round the ring of members.
  void begin_call(const CallSignature& call) {
    transport_.begin_call(call, member(position_ - 1), member(position_ + 1));
  }

  void all_reduce(Elements elements);
  void broadcast(std::span<std::byte> bytes, int root_position);  // The root's index in `members`.

 private:
  void ring(Elements elements);
  void recursive_doubling(Elements elements);
  void tree_broadcast(std::span<std::byte> bytes, int root_position);
  void chain_broadcast(std::span<std::byte> bytes, int root_position);

  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int member(int position) const { return members_[(position + size()) % size()]; }

  Transport& transport_;
  std::vector<int> members_;
  int position_;
  Buffer scratch_;
};

}  // namespace lockstep
