#include "collectives/transport/ring_group.h"

#include <array>
#include <bit>

#include "collectives/transport/ring_plan.h"
#include "kernels/cpu/sum.h"

namespace lockstep {
namespace {

// Up to this size, the latency of consecutive messages costs more than their bytes.
constexpr std::size_t kSmallBytes = 32 << 10;

// Long enough to hide a system call, and short enough that the pieces in flight fit a core's cache.
constexpr std::size_t kPieceBytes = 256 << 10;

}  // namespace

RingGroup::RingGroup(Transport& transport, std::vector<int> members, Device& cpu)
    : transport_(transport),
      members_(std::move(members)),
      position_(static_cast<int>(std::ranges::find(members_, transport.rank()) - members_.begin())),
      scratch_(cpu.allocate(RingPlan::kDepth * kPieceBytes)) {}

std::string RingGroup::algorithm(std::size_t bytes) { return bytes <= kSmallBytes ? "recursive-doubling" : "ring"; }

void RingGroup::all_reduce(Elements elements) {
  if (elements.bytes().size() <= kSmallBytes) {
    recursive_doubling(elements);
  } else {
    ring(elements);
  }
}

void RingGroup::broadcast(std::span<std::byte> bytes, int root_position) {
  if (bytes.size() <= kPieceBytes) {
    tree_broadcast(bytes, root_position);
  } else {
    chain_broadcast(bytes, root_position);
  }
}

void RingGroup::ring(Elements elements) {
  constexpr std::size_t kDepth = RingPlan::kDepth;
  const RingPlan plan(position_, size(), elements.count, kPieceBytes / size_of(elements.type));
  struct InFlight {
    RingMessage message;
    Transfer send;
    Transfer receive;
  };
  std::array<InFlight, kDepth> in_flight{};

  for (std::size_t index = 0; index < plan.messages() + kDepth; ++index) {
    auto& [message, send, receive] = in_flight[index % kDepth];
    std::byte* const scratch = scratch_.data() + index % kDepth * kPieceBytes;
    transport_.wait(receive);
    if (message.adds) cpu_add(elements[message.take].data, scratch, message.take.count, elements.type);
    transport_.wait(send);  // The next receive may overwrite the bytes of this send.
    if (index >= plan.messages()) continue;

    message = plan[index];
    const std::span<std::byte> taken = elements[message.take].bytes();
    receive = transport_.receive(member(position_ - 1), message.adds ? std::span{scratch, taken.size()} : taken);
    send = transport_.send(member(position_ + 1), elements[message.give].bytes());
  }
}

// Members beyond the largest power of two hand their values to a partner, and get the sum back at the end.
void RingGroup::recursive_doubling(Elements elements) {
  const std::span<std::byte> mine = elements.bytes();
  const int power_of_two = static_cast<int>(std::bit_floor(members_.size()));
  if (position_ >= power_of_two) {
    transport_.wait(transport_.send(member(position_ - power_of_two), mine));
    transport_.wait(transport_.receive(member(position_ - power_of_two), mine));
    return;
  }

  const std::span<std::byte> theirs = {scratch_.data(), mine.size()};
  const auto add_from = [&](int partner) {
    // Both partners add in one order, because a sum of two NaNs keeps the first one's bits.
    std::array<const void*, 2> sources{mine.data(), theirs.data()};
    if (partner < position_) std::swap(sources[0], sources[1]);
    cpu_sum(std::array<void*, 1>{mine.data()}, sources, elements.count, elements.type);
  };
  const int extra = position_ + power_of_two;
  if (extra < size()) {
    transport_.wait(transport_.receive(member(extra), theirs));
    add_from(extra);
  }
  for (int bit = 1; bit < power_of_two; bit *= 2) {
    const int partner = position_ ^ bit;
    const Transfer send = transport_.send(member(partner), mine);
    transport_.wait(transport_.receive(member(partner), theirs));
    transport_.wait(send);
    add_from(partner);
  }
  if (extra < size()) transport_.wait(transport_.send(member(extra), mine));
}

void RingGroup::tree_broadcast(std::span<std::byte> bytes, int root_position) {
  const int distance = (position_ - root_position + size()) % size();
  for (int reached = 1; reached < size(); reached *= 2) {
    if (distance < reached && distance + reached < size()) {
      transport_.wait(transport_.send(member(position_ + reached), bytes));
    } else if (distance >= reached && distance < 2 * reached) {
      transport_.wait(transport_.receive(member(position_ - reached), bytes));
    }
  }
}

void RingGroup::chain_broadcast(std::span<std::byte> bytes, int root_position) {
  const bool forwards = member(position_ + 1) != member(root_position);
  std::array<Transfer, RingPlan::kDepth> sends{};
  for (std::size_t index = 0; index * kPieceBytes < bytes.size(); ++index) {
    const Extent range = Extent{0, bytes.size()}.window(index * kPieceBytes, kPieceBytes);
    const std::span<std::byte> piece = bytes.subspan(range.first, range.count);
    if (position_ != root_position) transport_.wait(transport_.receive(member(position_ - 1), piece));
    if (!forwards) continue;
    Transfer& send = sends[index % sends.size()];
    transport_.wait(send);
    send = transport_.send(member(position_ + 1), piece);
  }
  for (const Transfer& send : sends) transport_.wait(send);
}

}  // namespace lockstep
