#include "python/src/backend/operations.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>

#include <algorithm>

#include "collectives/native_collectives.h"

namespace lockstep::backend {
namespace {

std::span<std::byte> bytes_of(const at::Tensor& plain) {
  return {static_cast<std::byte*>(plain.data_ptr()), plain.nbytes()};
}

// The tensor itself if its memory holds just its values, in order. Otherwise a copy whose memory does.
at::Tensor plain(const at::Tensor& tensor) { return tensor.resolve_conj().resolve_neg().contiguous(); }

// Like plain(), but without copying the values, for a tensor that is about to be overwritten.
at::Tensor plain_output(const at::Tensor& tensor) {
  const bool is_plain = tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
  return is_plain ? tensor : at::empty(tensor.sizes(), tensor.options());
}

void write_back(const at::Tensor& tensor, const at::Tensor& values) {
  if (!values.is_same(tensor)) tensor.copy_(values);
}

Tensors part_for_each_rank(const Communicator& communicator, const at::Tensor& plain) {
  return plain.view({plain.numel()}).tensor_split(communicator.size());
}

std::optional<DType> summed_type(at::ScalarType type) {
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

std::optional<NativeCollectives::Rule> native_rule(Communicator& communicator, at::ScalarType type, Reduction how) {
  using enum NativeCollectives::Type;
  using enum NativeCollectives::Operation;
  constexpr std::array<std::pair<at::ScalarType, NativeCollectives::Type>, 8> kTypes{{{at::kChar, kInt8},
                                                                                      {at::kByte, kUint8},
                                                                                      {at::kInt, kInt32},
                                                                                      {at::kLong, kInt64},
                                                                                      {at::kHalf, kFloat16},
                                                                                      {at::kBFloat16, kBfloat16},
                                                                                      {at::kFloat, kFloat32},
                                                                                      {at::kDouble, kFloat64}}};
  constexpr std::array kOperations{kSum, kAverage, kProduct, kMin, kMax};  // In Reduction's order.
  const auto operation = static_cast<std::size_t>(how);
  if (communicator.native() == nullptr || operation >= kOperations.size()) return std::nullopt;
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == type) return NativeCollectives::Rule{theirs, kOperations[operation]};
  }
  return std::nullopt;
}

// Allocates a matrix with a row for each of the tensors, if they are equally long.
std::optional<at::Tensor> block_for(const Tensors& tensors) {
  const std::int64_t length = tensors.front().numel();
  if (std::ranges::any_of(tensors, [&](const at::Tensor& tensor) { return tensor.numel() != length; })) return {};
  return at::empty({std::ssize(tensors), length}, tensors.front().options());
}

}  // namespace

Tensors only_for(int rank, const at::Tensor& tensor) {
  Tensors list(rank + 1);
  list.back() = tensor;
  return list;
}

void broadcast(Communicator& communicator, const at::Tensor& tensor, int root) {
  const bool is_root = communicator.rank() == root;
  const at::Tensor values = is_root ? plain(tensor) : plain_output(tensor);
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
    received[rank] = plain_output(outputs[rank]);
    receives.push_back({rank, bytes_of(received[rank])});
  }
  communicator.exchange(sends, receives);
  for (const Receive& receive : receives) write_back(outputs[receive.from], received[receive.from]);
}

void all_gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input) {
  const std::optional<at::Tensor> block = communicator.native() != nullptr ? block_for(outputs) : std::nullopt;
  if (!block) return all_to_all(communicator, outputs, Tensors(communicator.size(), plain(input)));
  all_gather(communicator, *block, input);
  for (int rank = 0; const at::Tensor& output : outputs) output.copy_((*block)[rank++].view(output.sizes()));
}

void all_gather(Communicator& communicator, const at::Tensor& joined, const at::Tensor& input) {
  const at::Tensor values = plain_output(joined);
  if (NativeCollectives* const native = communicator.native()) {
    native->all_gather(values.data_ptr(), plain(input).data_ptr(), input.nbytes());
  } else {
    all_gather(communicator, part_for_each_rank(communicator, values), input);
  }
  write_back(joined, values);
}

void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction) {
  const at::Tensor values = plain(tensor);
  const std::optional<DType> type = summed_type(values.scalar_type());
  if (const auto rule = native_rule(communicator, values.scalar_type(), reduction)) {
    communicator.native()->reduce_all(values.data_ptr(), values.numel(), *rule);
  } else if (type && (reduction == Reduction::kSum || reduction == Reduction::kAverage)) {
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
  all_to_all(communicator, communicator.rank() == root ? parts : Tensors{}, only_for(root, mine));
  if (communicator.rank() == root) write_back(tensor, values);
}

void reduce_scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, Reduction reduction) {
  if (const auto block =
          native_rule(communicator, output.scalar_type(), reduction) ? block_for(inputs) : std::nullopt) {
    for (int rank = 0; const at::Tensor& input : inputs) (*block)[rank++].view(input.sizes()).copy_(input);
    return reduce_scatter(communicator, output, *block, reduction);
  }
  // Terms are combined in rank order. 16-bit floats are combined as float32, and rounded once.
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
  const auto rule = native_rule(communicator, output.scalar_type(), reduction);
  if (!rule) return reduce_scatter(communicator, output, part_for_each_rank(communicator, plain(joined)), reduction);
  const at::Tensor values = plain_output(output);
  communicator.native()->reduce_scatter(values.data_ptr(), plain(joined).data_ptr(), values.numel(), *rule);
  write_back(output, values);
}

}  // namespace lockstep::backend
