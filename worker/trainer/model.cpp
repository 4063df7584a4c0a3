#include "worker/trainer/model.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/trainer/gradient_hook.h"

namespace lockstep {
namespace {

template <class Named>
std::vector<Named> deduplicated(const std::vector<Named>& all) {
  TensorSet seen;
  std::vector<Named> once;
  for (const Named& named : all) {
    if (seen.insert(named.tensor.unsafeGetTensorImpl()).second) once.push_back(named);
  }
  return once;
}

std::vector<NamedTensor> checked_state_dict(const ModelTensors& tensors, c10::Device device) {
  std::vector<NamedTensor> all;
  std::set<std::string> names;
  const auto add = [&](const std::string& name, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    if (!names.insert(name).second) throw InputError{text("the model has two tensors named ", in_quotes(name))};
    if (tensor.device() != device) {
      throw InputError{text(in_quotes(name), " is on ", tensor.device(), "; move the model to ", device)};
    }
    all.push_back({name, tensor});
  };
  for (const Parameter& parameter : tensors.parameters) add(parameter.name, parameter.tensor);
  for (const ModelBuffer& buffer : tensors.buffers) add(buffer.name, buffer.tensor);

  const TensorSet sharing = overlapping(deduplicated(all));
  for (const auto& [name, tensor] : all) {
    if (tensor.is_non_overlapping_and_dense()) continue;
    // Column slices of a matrix interleave without sharing elements, so refuse one only if it has a dense alias.
    const auto is_whole_of_it = [&part = tensor](const NamedTensor& other) {
      return other.tensor.is_alias_of(part) && other.tensor.is_non_overlapping_and_dense();
    };
    if (sharing.contains(tensor.unsafeGetTensorImpl()) && std::ranges::any_of(all, is_whole_of_it)) {
      throw InputError{text(in_quotes(name), " shares its memory with another tensor, and has gaps in it. ",
                            "Keep one parameter, and take the slice in forward.")};
    }
  }
  for (const auto& [name, tensor] : all) {
    if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
  }
  return all;
}

}  // namespace

void Model::require_trainable(const Parameter& parameter) const {
  const at::Tensor& tensor = parameter.tensor;
  const bool is_narrow = tensor.scalar_type() == at::kBFloat16 || tensor.scalar_type() == at::kHalf;
  if (tensor.scalar_type() != at::kFloat && !is_narrow) {
    throw InputError{text("the parameter ", in_quotes(parameter.name), " is of type ", tensor.scalar_type(),
                          ". Keep trained weights as floats, bf16 or fp16.")};
  }
  if (is_narrow && shares_memory(tensor)) {
    throw InputError{text("the parameter ", in_quotes(parameter.name), " is of type ", tensor.scalar_type(),
                          " and a view of another tensor, which its fp32 master could not be. Tie them by using one ",
                          "Parameter twice, or keep them as floats.")};
  }
  if (parameter.table && (tensor.dim() != 2 || !tensor.is_contiguous())) {
    throw InputError{text("the table ", in_quotes(parameter.name), " must be a contiguous matrix, a row for each id")};
  }
  detach_from_earlier_graphs(tensor);
}

Model::Model(const ModelTensors& tensors, c10::Device device, std::span<const std::string> unproven_buffers,
             bool shards_dense)
    : sharded_tables_(tensors.tables),
      shards_dense_(shards_dense),
      state_dict_(checked_state_dict(tensors, device)),
      distinct_(deduplicated(state_dict_)),
      sharing_(overlapping(distinct_)),
      running_stats_(choose_running_stats(tensors), unproven_buffers),
      parameters_(deduplicated(tensors.parameters)) {
  std::erase_if(parameters_, [](const Parameter& each) { return !each.tensor.defined() || each.tensor.numel() == 0; });
  for (const Parameter& parameter : parameters_) {
    if (!parameter.tensor.requires_grad()) continue;
    require_trainable(parameter);
    trained_from_the_start_.insert(parameter.tensor.unsafeGetTensorImpl());
  }
  if (trained_from_the_start_.empty() && sharded_tables_.empty())
    throw InputError{"the model has no parameter that requires a gradient"};
  sort_parameters();
  require_shardable();
}

void Model::require_shardable() const {
  if (!shards_dense_ || sharing_.empty()) return;
  for (const Parameter& each : dense_) {
    if (!shares_memory(each.tensor)) continue;
    throw InputError{text("the parameter ", in_quotes(each.name), " shares its memory with another tensor, which ",
                          "--shard optimizer could give to another worker. Tie them by using one Parameter twice, ",
                          "or do not shard the optimizer.")};
  }
}

// Masks of booleans or infinities cannot be averaged, and a view of another tensor changes with that tensor.
std::vector<NamedTensor> Model::choose_running_stats(const ModelTensors& tensors) {
  std::vector<NamedTensor> buffers;
  for (const auto& [name, tensor, constant] : deduplicated(tensors.buffers)) {
    if (constant || !tensor.defined() || shares_memory(tensor)) continue;
    if (tensor.scalar_type() == at::kBool || !tensor.isfinite().all().item<bool>()) continue;
    buffers.push_back({name, tensor});
    running_stat_tensors_.insert(tensor.unsafeGetTensorImpl());
  }
  return buffers;
}

// A thawed table comes last, so that the others keep their indices.
void Model::sort_parameters() {
  dense_.clear();
  tables_.clear();
  frozen_.clear();
  for (const Parameter& each : parameters_) {
    const bool trained =
        trained_from_the_start_.contains(each.tensor.unsafeGetTensorImpl()) || thawed_.contains(each.name);
    if (trained && (each.table || !shards_dense_)) masters_.add(each.tensor);
    (!trained ? frozen_ : each.table ? tables_ : dense_).push_back(each);
  }
  std::ranges::stable_partition(tables_, [this](const Parameter& table) { return !thawed_.contains(table.name); });
}

bool Model::thaw(const std::set<std::string>& names) {
  std::vector<Parameter> thawing = frozen_;
  std::erase_if(thawing, [&](const Parameter& parameter) { return !names.contains(parameter.name); });
  for (const Parameter& parameter : thawing) require_trainable(parameter);
  for (const Parameter& parameter : thawing) thawed_.insert(parameter.name);
  sort_parameters();
  return !thawing.empty();
}

// LibTorch and PyTorch name the recurrent weights of every RNN weight_hh.
bool Model::is_recurrent() const {
  return std::ranges::any_of(parameters_,
                             [](const Parameter& each) { return each.name.find("weight_hh") != std::string::npos; });
}

bool Model::trains_fp16_weights() const {
  const auto is_fp16 = [](const Parameter& each) { return each.tensor.scalar_type() == at::kHalf; };
  return std::ranges::any_of(dense_, is_fp16) || std::ranges::any_of(tables_, is_fp16);
}

void Model::register_in(Registry& registry) const {
  std::map<const c10::TensorImpl*, Placement> changing;
  for (const c10::TensorImpl* each : running_stat_tensors_) changing[each] = Placement::kReplicated;
  for (const Parameter& each : tables_) changing[each.tensor.unsafeGetTensorImpl()] = Placement::kReplicated;
  for (const Parameter& each : dense_)
    changing[each.tensor.unsafeGetTensorImpl()] = shards_dense_ ? Placement::kGathered : Placement::kReplicated;
  for (const auto& [name, tensor] : distinct_) {
    const auto found = changing.find(tensor.unsafeGetTensorImpl());
    registry.add(text(Registry::kModelPrefix, name), tensor,
                 found != changing.end() ? found->second : Placement::kFrozen);
    if (const at::Tensor master = masters_.of(tensor); master.defined()) {
      registry.add(text(Registry::kMasterPrefix, name), master);
    }
  }
}

}  // namespace lockstep
