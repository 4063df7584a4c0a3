#include "worker/state/registry.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "worker/agreement/together.h"

namespace lockstep {
namespace {

// Only the giver and the takers need to have the same pieces.
void pass_on(Communicator& communicator, std::span<const std::span<std::byte>> pieces, int giver,
             std::span<const int> takers) {
  const bool takes = std::ranges::count(takers, communicator.rank()) > 0;
  const bool all_take = std::ssize(takers) == communicator.size() - 1;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (const std::span<std::byte> piece : pieces) {
    if (all_take) {
      communicator.broadcast(piece, giver);
    } else if (takes) {
      receives.push_back({giver, piece});
    } else if (communicator.rank() == giver) {
      for (const int taker : takers) sends.push_back({taker, piece});
    }
  }
  if (!all_take) communicator.exchange(sends, receives);
  communicator.wait();
}

}  // namespace

void Registry::add(std::string name, const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_non_overlapping_and_dense(), name, " has gaps in its memory");
  entries_.push_back({std::move(name), tensor});
}

void Registry::add(std::string name, std::int64_t& value) {
  add(std::move(name), at::from_blob(&value, {}, at::kLong));
}

void Registry::add(std::string name, double& value) { add(std::move(name), at::from_blob(&value, {}, at::kDouble)); }

void Registry::add(Counters& counters) {
  add("run/step", counters.step);
  add("run/updates", counters.updates);
  add("run/skipped_in_a_row", counters.skipped_in_a_row);
  add("run/skipped_samples", counters.skipped_samples);
  add("run/loss_scale_exponent", counters.loss_scale_exponent);
  add("run/steps_at_this_loss_scale", counters.steps_at_this_loss_scale);
  add("run/fixed_point_exponent", counters.fixed_point_exponent);
  add("run/evaluated_at", counters.evaluated_at);
  add("run/best_loss", counters.best_loss);
  add("run/evaluations_since_best", counters.evaluations_since_best);
  add(std::string{kEndedEarlyName}, counters.ended_early_at);
  add("run/finished_at", counters.finished_at);
}

void Registry::add(const std::string& prefix, VaryingState& state, bool replicated) {
  varying_.push_back({prefix + "/outline", &state, replicated});
}

std::vector<NamedTensor> Registry::fixed_entries() const {
  std::vector<NamedTensor> all = entries_;
  for (NamedTensor& entry : all) entry.tensor = entry.tensor.variable_data();
  return all;
}

std::vector<NamedTensor> Registry::entries() const { return entries(/*replicated_only=*/false); }

// An outline precedes its tensors, so the check of replicas stops there if ranks differ in how many they have.
std::vector<NamedTensor> Registry::entries(bool replicated_only) const {
  std::vector<NamedTensor> all = fixed_entries();
  for (const Varying& each : varying_) {
    if (replicated_only && !each.replicated) continue;
    VaryingState::Snapshot state = each.state->snapshot();
    if (state.outline.empty()) continue;
    all.push_back(
        {each.outline_name, at::from_blob(state.outline.data(), {std::ssize(state.outline)}, at::kByte).clone()});
    all.insert(all.end(), state.tensors.begin(), state.tensors.end());
  }
  return all;
}

std::uint64_t Registry::layout_hash() const {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : entries_) {
    for (const char letter : text(name, tensor.scalar_type(), tensor.sizes(), tensor.strides())) {
      hash = derive_seed(hash, static_cast<unsigned char>(letter));
    }
  }
  return hash;
}

void Registry::overwrite(const std::function<std::string(const std::string& name)>& outline_named,
                         const std::function<void(const NamedTensor&)>& fill) const {
  std::vector<NamedTensor> all = fixed_entries();
  for (const Varying& each : varying_) {
    std::ranges::move(each.state->make_room(outline_named(each.outline_name)), std::back_inserter(all));
  }
  std::ranges::for_each(all, fill);
  for (const Varying& each : varying_) each.state->adopt();
}

void Registry::hand_over(Communicator& communicator, Device& compute, int giver, std::span<const int> takers) {
  HostValues host{communicator};
  const bool gives = communicator.rank() == giver;
  const bool takes = std::ranges::count(takers, communicator.rank()) > 0;
  const auto send = [&](const std::vector<NamedTensor>& entries) {
    compute.synchronize();
    std::vector<std::span<std::byte>> on_device;
    std::vector<std::span<char>> on_host;
    for (const auto& [name, tensor] : entries) {
      const std::span bytes{static_cast<char*>(tensor.data_ptr()), tensor.nbytes()};
      if (tensor.is_cpu() && !compute.is_host()) {
        on_host.push_back(bytes);
      } else {
        on_device.push_back(std::as_writable_bytes(bytes));
      }
    }
    pass_on(communicator, on_device, giver, takers);
    if (compute.is_host()) return;
    std::string all;
    for (const std::span<char> bytes : on_host) all.append(bytes.begin(), bytes.end());
    all = host.broadcast(all, giver);
    for (std::size_t at = 0; const std::span<char> bytes : on_host) {
      if (takes) at += all.copy(bytes.data(), bytes.size(), at);
    }
  };
  send(fixed_entries());

  for (const Varying& each : varying_) {
    VaryingState::Snapshot state;
    together(host, [&] {
      if (gives) state = each.state->snapshot();
    });
    state.outline = host.broadcast(state.outline, giver);
    together(host, [&] {
      if (takes) state.tensors = each.state->make_room(state.outline);
    });
    send(state.tensors);
    together(host, [&] {
      if (takes) each.state->adopt();
    });
  }
}

void Registry::check_replicas(HostValues& host, Device& compute, std::int64_t step) const {
  const std::string difference = first_difference(entries(/*replicated_only=*/true), host, compute);
  if (difference.empty()) return;
  throw AgreedFailure{kExitFailed, text("after step ", step, ", ", difference,
                                        ". Either the model changes its own weights, or that hardware is faulty. "
                                        "Run the same command to continue from the last checkpoint.")};
}

std::vector<std::uint64_t> checksums(const std::vector<NamedTensor>& tensors, Device& compute) {
  std::vector<std::uint64_t> sums(tensors.size());
  const Buffer on_device = compute.allocate(sums.size() * sizeof(std::uint64_t));
  compute.zero(on_device.data(), on_device.size());
  const auto hash_those = [&](bool on_host, Device& device, std::uint64_t* into) {
    for (std::size_t at = 0; at < tensors.size(); ++at) {
      const at::Tensor& tensor = tensors[at].tensor;
      if (tensor.is_cpu() == on_host) device.dense().add_checksum(into + at, tensor.data_ptr(), tensor.nbytes());
    }
  };
  hash_those(false, compute, on_device.as<std::uint64_t>());
  compute.copy(sums.data(), on_device.data(), sums.size() * sizeof(std::uint64_t));
  compute.synchronize();
  hash_those(true, *make_cpu_device(), sums.data());
  return sums;
}

std::string first_difference(const std::vector<NamedTensor>& tensors, HostValues& host, Device& compute) {
  const std::vector<std::uint64_t> sums = checksums(tensors, compute);
  std::uint64_t of_all = 0;
  for (const std::uint64_t sum : sums) of_all = derive_seed(of_all, sum);
  if (group_by_value(host.all_gather(std::to_string(of_all))).size() == 1) return "";

  for (std::size_t at = 0; at < tensors.size(); ++at) {
    const std::vector<RankGroup> groups = group_by_value(host.all_gather(std::to_string(sums[at])));
    if (groups.size() > 1) return text(in_quotes(tensors[at].name), " on ", odd_ones_out(groups));
  }
  return "";
}

}  // namespace lockstep
