#include "python/src/backend/operations.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>

#include <array>

#include "base/text.h"

namespace lockstep::backend {
namespace {

std::span<std::byte> bytes_of(const at::Tensor& plain) {
  return {static_cast<std::byte*>(plain.data_ptr()), plain.nbytes()};
}

// The tensor itself if its memory holds just its values, in order. Otherwise a copy whose memory does.
at::Tensor plain(const at::Tensor& tensor) { return tensor.resolve_conj().resolve_neg().contiguous(); }

// The same for a tensor whose values are about to be overwritten.
at::Tensor plain_room(const at::Tensor& tensor) {
  const bool is_plain = tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
  return is_plain ? tensor : at::empty(tensor.sizes(), tensor.options());
}

void write_back(const at::Tensor& tensor, const at::Tensor& values) {
  if (!values.is_same(tensor)) tensor.copy_(values);
}

Tensors part_for_each_rank(const Communicator& communicator, const at::Tensor& plain) {
  return plain.view({plain.numel()}).tensor_split(communicator.size());
}

Tensors only_for(int rank, const at::Tensor& tensor) {
  Tensors list(rank + 1);
  list.back() = tensor;
  return list;
}

std::optional<DType> summed_natively(at::ScalarType type) {
  if (type == at::kFloat) return DType::kFloat32;
  if (type == at::kDouble) return DType::kFloat64;
  if (type == at::kLong) return DType::kInt64;
  return std::nullopt;
}

void combine(at::Tensor& total, const at::Tensor& term, Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kAverage:
      total.add_(term);
      break;
    case Reduction::kProduct:
      total.mul_(term);
      break;
    case Reduction::kMin:
      at::minimum_out(total, total, term);
      break;
    case Reduction::kMax:
      at::maximum_out(total, total, term);
      break;
    case Reduction::kAnd:
      total.bitwise_and_(term);
      break;
    case Reduction::kOr:
      total.bitwise_or_(term);
      break;
    case Reduction::kXor:
      total.bitwise_xor_(term);
      break;
  }
}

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

}  // namespace

void broadcast(Communicator& communicator, const at::Tensor& tensor, int root) {
  const bool is_root = communicator.rank() == root;
  const at::Tensor values = is_root ? plain(tensor) : plain_room(tensor);
  communicator.broadcast(bytes_of(values), root);
  if (!is_root) write_back(tensor, values);
}

void all_to_all(Communicator& communicator, const Tensors& outputs, const Tensors& inputs) {
  Tensors sent(inputs.size());
  Tensors received(outputs.size());
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int rank = 0; rank < std::ssize(inputs); ++rank) {
    if (!inputs[rank].defined()) continue;
    sent[rank] = plain(inputs[rank]);
    sends.push_back({rank, bytes_of(sent[rank])});
  }
  for (int rank = 0; rank < std::ssize(outputs); ++rank) {
    if (!outputs[rank].defined()) continue;
    received[rank] = plain_room(outputs[rank]);
    receives.push_back({rank, bytes_of(received[rank])});
  }
  communicator.exchange(sends, receives);
  for (const Receive& receive : receives) write_back(outputs[receive.from], received[receive.from]);
}

void all_gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input) {
  all_to_all(communicator, outputs, Tensors(communicator.size(), plain(input)));
}

void all_gather(Communicator& communicator, const at::Tensor& joined, const at::Tensor& input) {
  const at::Tensor values = plain_room(joined);
  all_gather(communicator, part_for_each_rank(communicator, values), input);
  write_back(joined, values);
}

void gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input, int root) {
  all_to_all(communicator, communicator.rank() == root ? outputs : Tensors{}, only_for(root, input));
}

void scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, int root) {
  all_to_all(communicator, only_for(root, output), communicator.rank() == root ? inputs : Tensors{});
}

void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction) {
  const at::Tensor values = plain(tensor);
  const std::optional<DType> type = summed_natively(values.scalar_type());
  if (type && (reduction == Reduction::kSum || reduction == Reduction::kAverage)) {
    communicator.all_reduce(values.data_ptr(), values.numel(), *type);
    if (reduction == Reduction::kAverage) values.div_(communicator.size());
  } else {
    // Each part has one owner, so all ranks get the same bits, and no more bytes travel than in a ring.
    const Tensors parts = part_for_each_rank(communicator, values);
    reduce_scatter(communicator, parts[communicator.rank()], parts, reduction);
    all_gather(communicator, parts, parts[communicator.rank()]);
  }
  write_back(tensor, values);
}

void reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction, int root) {
  const at::Tensor values = plain(tensor);
  const Tensors parts = part_for_each_rank(communicator, values);
  const at::Tensor mine = at::empty(parts[communicator.rank()].sizes(), values.options());
  reduce_scatter(communicator, mine, parts, reduction);
  gather(communicator, parts, mine, root);
  if (communicator.rank() == root) write_back(tensor, values);
}

// Terms are taken in rank order. Those of 16 bits are combined as floats, and rounded once.
void reduce_scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, Reduction reduction) {
  const Tensors terms = at::empty({communicator.size(), output.numel()}, output.options()).unbind();
  all_to_all(communicator, terms, inputs);
  at::Tensor total =
      terms.front().to(at::isReducedFloatingType(output.scalar_type()) ? at::kFloat : output.scalar_type());
  for (const at::Tensor& term : std::span{terms}.subspan(1)) combine(total, term, reduction);
  if (reduction == Reduction::kAverage) total.div_(communicator.size());
  output.copy_(total.view(output.sizes()));
}

void reduce_scatter(Communicator& communicator, const at::Tensor& output, const at::Tensor& joined,
                    Reduction reduction) {
  reduce_scatter(communicator, output, part_for_each_rank(communicator, plain(joined)), reduction);
}

void send(Channel& channel, const at::Tensor& tensor, int tag) {
  announce(channel, {tag, tensor.nbytes()});
  broadcast(*channel.communicator, tensor, 0);
}

void receive(Channel& channel, const at::Tensor& tensor, int tag) {
  const auto require_fit = [&](std::size_t bytes) {
    if (bytes == tensor.nbytes()) return;
    throw GroupError{text(bytes, " bytes were sent with tag ", tag, " for a tensor of ", tensor.nbytes(), " bytes")};
  };
  if (const auto first = channel.unclaimed.lower_bound(tag); first != channel.unclaimed.end() && first->first == tag) {
    const at::Tensor bytes = channel.unclaimed.extract(first).mapped();
    require_fit(bytes.nbytes());
    if (bytes.numel() != 0) tensor.copy_(bytes.view(tensor.scalar_type()).view(tensor.sizes()));
    return;
  }
  Envelope next = announce(channel, {});
  for (; next.tag != tag; next = announce(channel, {})) {
    const at::Tensor bytes = at::empty({static_cast<std::int64_t>(next.bytes)}, tensor.options().dtype(at::kByte));
    broadcast(*channel.communicator, bytes, 0);
    channel.unclaimed.emplace(next.tag, bytes);
  }
  require_fit(next.bytes);
  broadcast(*channel.communicator, tensor, 0);
}

}  // namespace lockstep::backend
