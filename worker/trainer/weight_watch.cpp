#include "worker/trainer/weight_watch.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "worker/agreement/agreement.h"
#include "worker/state/replica_check.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostBackedUpBytes = 64 << 20;
constexpr const char* kWriteRemedy =
    ". A forward pass may change weights only if every micro-batch makes the same change, as a clamp does. Make this "
    "one before training, or in a callback.";

std::int64_t version_of(const at::Tensor& tensor) { return tensor.is_inference() ? 0 : tensor._version(); }

at::Tensor raw_bytes(const at::Tensor& dense) {
  return dense.variable_data().as_strided({dense.numel()}, {1}).view(at::kByte);
}

bool same_bits(const at::Tensor& one, const at::Tensor& other) { return raw_bytes(one).equal(raw_bytes(other)); }

}  // namespace

WeightWatch::WeightWatch(Model& model, Device& device, Script* script)
    : model_(model), device_(device), script_(script) {
  for (const auto& [name, tensor] : model.distinct()) {
    if (tensor.numel() == 0) continue;
    tensors_.push_back({.named = {name, tensor},
                        .layout = TensorLayout{tensor},
                        .running_stat = model.is_running_stat(tensor),
                        .memory = tensor.variable_data()});
  }
}

TensorSet WeightWatch::inspect() {
  TensorSet exposed;
  if (script_ != nullptr) {
    for (const at::Tensor& tensor : script_->inspect()) exposed.insert(tensor.unsafeGetTensorImpl());
  }
  return exposed;
}

// Also gives a tensor that has moved the strides that its gradient and its optimizer's state have.
WeightWatch::Write WeightWatch::detect_write(Watched& each, const TensorSet& exposed) {
  const auto& [name, tensor] = each.named;
  const bool bumped = std::exchange(each.version, version_of(tensor)) != each.version;
  const bool stayed = tensor.const_data_ptr() == each.memory.const_data_ptr() &&
                      tensor.sizes() == each.memory.sizes() && tensor.strides() == each.memory.strides();
  if (stayed) return bumped || exposed.contains(tensor.unsafeGetTensorImpl()) ? Write::kInPlace : Write::kNone;
  // The tensor keeps its old memory until the new is accepted, so that an error leaves a state that can be saved.
  const at::Tensor given = tensor.variable_data();
  tensor.set_data(each.memory);
  if (model_.shares_memory(tensor)) {
    throw InputError{text(in_quotes(name),
                          " was given new memory, which parts it from the tensor that it shares its memory ",
                          "with. Write into it instead, with copy_().")};
  }
  each.memory = each.layout.of(given, name);
  tensor.set_data(each.memory);
  moved_ = true;
  return bumped ? Write::kInPlace : Write::kMoved;
}

std::vector<std::size_t> WeightWatch::changed() {
  const TensorSet exposed = inspect();
  std::vector<std::size_t> indices;
  for (std::size_t at = 0; at < tensors_.size(); ++at) {
    Watched& each = tensors_[at];
    const bool has_moved = each.running_stat && each.named.tensor.const_data_ptr() != each.memory.const_data_ptr();
    if (has_moved) model_.running_stats().reclaim_moved();
    if (detect_write(each, exposed) != Write::kNone || has_moved) indices.push_back(at);
  }
  model_.running_stats().reclaim_moved();
  if (std::exchange(moved_, false)) model_.find_shared_memory();
  return indices;
}

void WeightWatch::begin(Mode mode) {
  changed();  // Discards earlier changes.
  passes_ = 0;
  for (Watched& each : tensors_) {
    each.start = each.ever_written ? each.memory.clone() : at::Tensor{};
    each.written.reset();
  }
  if (script_ != nullptr && backed_up_.insert(mode).second) back_up_weights();
}

// An in-place write cannot be reverted without a copy, so the first step and the first evaluation keep one. It is
// allocated outside the memory limit, so that it cannot shrink the micro-batch.
void WeightWatch::back_up_weights() {
  std::size_t bytes = 0;
  for (Watched& each : tensors_) {
    const at::Tensor& values = each.memory;
    if (each.running_stat || each.ever_written || bytes + values.nbytes() > kMostBackedUpBytes) continue;
    bytes += values.nbytes();
    const auto room = std::make_shared<Buffer>(backups_.count(device_.allocate(values.nbytes())));
    each.start = at::from_blob(room->data(), values.sizes(), values.strides(), [room](void*) {}, values.options());
    each.start.copy_(values);
  }
}

// Memory peaks in backward, so the copies of frozen weights that forward has left alone go before it.
void WeightWatch::after_forward() {
  if (backups_.bytes() == 0) return;
  for (Watched& each : tensors_) {
    const at::Tensor& tensor = each.named.tensor;
    if (!each.start.defined() || each.ever_written || tensor.requires_grad()) continue;
    if (tensor.is_set_to(each.memory) && same_bits(each.memory, each.start)) each.start.reset();
  }
}

std::vector<WeightWatch::Watched*> WeightWatch::find_writes() {
  const TensorSet exposed = inspect();
  model_.running_stats().reclaim_moved();
  std::vector<Watched*> compared;
  std::vector<at::Tensor> differences;
  for (Watched& each : tensors_) {
    if (each.running_stat) continue;
    const at::Tensor before = each.memory;
    const Write write = detect_write(each, exposed);
    if (write != Write::kNone && !each.start.defined()) {
      // An in-place write without a backup cannot be reverted, which is harmless only if repeating it changes nothing.
      each.start = write == Write::kMoved ? before : each.written = each.memory.clone();
    }
    each.ever_written |= write != Write::kNone;
    if (!each.start.defined()) continue;
    compared.push_back(&each);
    differences.push_back(raw_bytes(each.memory).ne(raw_bytes(each.start)).any());
  }
  std::vector<Watched*> written;
  if (compared.empty()) return written;
  const at::Tensor differ = at::stack(differences).cpu();  // Waits for the device once for all tensors.
  for (std::size_t at = 0; at < compared.size(); ++at) {
    if (differ.const_data_ptr<bool>()[at]) written.emplace_back(compared[at])->ever_written = true;
  }
  return written;
}

void WeightWatch::restore(const std::vector<Watched*>& written) {
  for (Watched* each : written) each->memory.copy_(each->start);
}

void WeightWatch::revert_writes() { restore(find_writes()); }

void WeightWatch::refuse_writes(const std::string& where) {
  const std::vector<Watched*> written = find_writes();
  if (written.empty()) return;
  restore(written);
  throw InputError{
      text(in_quotes(written.front()->named.name), " was changed in ", where, ". Change it in a callback.")};
}

void WeightWatch::after_pass() {
  const std::vector<Watched*> written = find_writes();
  const Watched* mismatch = nullptr;
  for (Watched& each : tensors_) {
    if (!each.start.defined()) continue;
    const bool now = std::ranges::count(written, &each) > 0;
    if (now && passes_ == 0 && !each.written.defined()) {
      each.written = each.memory.clone();
    } else if (each.written.defined() ? !same_bits(each.memory, each.written) : now) {
      mismatch = &each;
    }
  }
  restore(written);
  ++passes_;
  if (mismatch != nullptr) {
    throw InputError{
        text("two forward passes left different values in ", in_quotes(mismatch->named.name), kWriteRemedy)};
  }
}

bool WeightWatch::wrote() const {
  return std::ranges::any_of(tensors_, [](const Watched& each) { return each.written.defined(); });
}

void WeightWatch::apply_writes(Communicator& communicator, HostValues& host) {
  if (communicator.size() > 1) {
    // Each rank lists an index and a checksum per write. An idle rank sends nothing, and takes the others' values.
    std::vector<NamedTensor> mine;
    for (std::size_t at = 0; at < tensors_.size(); ++at) {
      if (tensors_[at].written.defined()) mine.push_back({std::to_string(at), tensors_[at].written});
    }
    std::string list = passes_ > 0 ? "\n" : "";
    for (std::size_t at = 0; const std::uint64_t sum : checksums(mine, device_))
      list += text(mine[at++].name, " ", sum, "\n");
    std::vector<RankGroup> groups = group_by_value(host.all_gather(list));
    const bool any_idle = std::erase_if(groups, [](const RankGroup& group) { return group.value.empty(); }) > 0;

    std::set<std::size_t> indices;
    for (const RankGroup& group : groups) {
      std::istringstream lines{group.value};
      for (std::string line; lines >> std::ws && std::getline(lines, line);) {
        const std::size_t index = *indices.insert(std::stoul(line)).first;
        const auto lacks = [&](const RankGroup& other) {
          return other.value.find(text("\n", line, "\n")) == std::string::npos;
        };
        if (std::ranges::none_of(groups, lacks)) continue;
        throw AgreedFailure{kExitBadInput, text("after forward, ", in_quotes(tensors_[index].named.name), " on ",
                                                odd_ones_out(groups), kWriteRemedy)};
      }
    }
    if (any_idle) {
      for (const std::size_t index : indices) {
        at::Tensor& values = tensors_[index].written;
        if (!values.defined()) values = at::empty_like(tensors_[index].memory);
        device_.synchronize();
        communicator.broadcast({static_cast<std::byte*>(values.data_ptr()), values.nbytes()},
                               groups.front().ranks.front());
      }
      host.barrier();
    }
  }
  for (Watched& each : tensors_) {
    if (!each.written.defined()) continue;
    each.memory.copy_(each.written);
    model_.masters().follow_write(each.named.tensor);
  }
}

}  // namespace lockstep
