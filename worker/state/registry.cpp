#include "worker/state/registry.h"

#include <ATen/ops/from_blob.h>

#include "base/random.h"
#include "base/text.h"

namespace lockstep {

void Registry::add(std::string name, const at::Tensor& tensor, Placement placement) {
  TORCH_INTERNAL_ASSERT(tensor.is_non_overlapping_and_dense(), name, " has gaps in its memory");
  entries_.push_back({std::move(name), tensor, placement});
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

void Registry::add(const std::string& prefix, VaryingState& state, Placement placement) {
  varying_.push_back({prefix + "/outline", &state, placement});
}

Registry Registry::without(Placement placement) const {
  Registry rest = *this;
  std::erase_if(rest.entries_, [&](const Fixed& each) { return each.placement == placement; });
  std::erase_if(rest.varying_, [&](const Varying& each) { return each.placement == placement; });
  return rest;
}

std::vector<NamedTensor> Registry::fixed_entries(std::optional<Placement> only) const {
  std::vector<NamedTensor> all;
  for (const auto& [name, tensor, placement] : entries_) {
    if (placement == only.value_or(placement)) all.push_back({name, tensor.variable_data()});
  }
  return all;
}

// An outline precedes its tensors, so the replica check stops at the outline if ranks hold different tensors.
std::vector<NamedTensor> Registry::entries() const {
  std::vector<NamedTensor> all = fixed_entries();
  for (const Varying& each : varying_) {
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
  for (const auto& [name, tensor, placement] : entries_) {
    for (const char letter : text(name, tensor.scalar_type(), tensor.sizes(), tensor.strides())) {
      hash = derive_seed(hash, static_cast<unsigned char>(letter));
    }
  }
  return hash;
}

}  // namespace lockstep
