#include "python/src/backend/transfers.h"

#include <ATen/ops/empty.h>

#include <array>

#include "base/text.h"
#include "python/src/backend/operations.h"
#include "python/src/backend/streams.h"

namespace lockstep::backend {
namespace {

struct Envelope {
  std::int64_t tag = 0;
  std::size_t bytes = 0;
};

// Gives the sender's envelope to both ranks. The receiver passes an empty one.
Envelope announce(Channel& channel, Envelope envelope) {
  std::array words{envelope.tag, static_cast<std::int64_t>(envelope.bytes)};
  channel.values.sum(words);
  return {words[0], static_cast<std::size_t>(words[1])};
}

void carry(Channel& channel, const at::Tensor& tensor) {
  if (tensor.numel() != 0) broadcast(*channel.communicator, tensor, 0);
}

}  // namespace

void send(Channel& channel, const at::Tensor& tensor, int tag) {
  announce(channel, {tag, tensor.nbytes()});
  carry(channel, tensor);
}

bool receive(Channel& channel, const at::Tensor& tensor, int tag, Blocking blocking) {
  const auto require_fit = [&](std::size_t bytes) {
    if (bytes == tensor.nbytes()) return;
    throw GroupError{text(bytes, " bytes were sent with tag ", tag, " for a tensor of ", tensor.nbytes(), " bytes")};
  };
  if (const auto first = channel.unclaimed.lower_bound(tag); first != channel.unclaimed.end() && first->first == tag) {
    const at::Tensor bytes = channel.unclaimed.extract(first).mapped();
    require_fit(bytes.nbytes());
    if (bytes.numel() != 0) tensor.copy_(bytes.view(tensor.scalar_type()).view(tensor.sizes()));
    return true;
  }
  while (blocking == Blocking::kYes || channel.communicator->is_awaited()) {
    const Envelope next = announce(channel, {});
    if (next.tag == tag) {
      require_fit(next.bytes);
      carry(channel, tensor);
      return true;
    }
    const at::Tensor bytes = at::empty({static_cast<std::int64_t>(next.bytes)}, tensor.options().dtype(at::kByte));
    carry(channel, bytes);
    channel.unclaimed.emplace(next.tag, bytes);
  }
  return false;
}

std::function<void(Channel&)> on_host(const at::Tensor& tensor, Direction direction,
                                      std::function<void(Channel&, const at::Tensor&)> transfer) {
  if (tensor.is_cpu()) return [tensor, transfer = std::move(transfer)](Channel& channel) { transfer(channel, tensor); };
  const auto ready = std::make_shared<c10::Event>(tensor.device().type());
  ready->record(current_stream(tensor.device()));
  return [tensor, direction, ready, transfer = std::move(transfer)](Channel& channel) {
    select_device(tensor.device());
    // High-priority streams are few, and one of them may hold a collective that waits for this transfer.
    const c10::Stream stream = side_stream(tensor.device(), /*high_priority=*/false);
    const c10::StreamGuard on_stream{stream};
    ready->block(stream);
    const at::Tensor copy = at::empty(tensor.sizes(), tensor.options().device(at::kCPU));
    if (direction == Direction::kOut) copy.copy_(tensor);  // Both copies have finished when they return.
    transfer(channel, copy);
    if (direction == Direction::kIn) tensor.copy_(copy);
  };
}

}  // namespace lockstep::backend
