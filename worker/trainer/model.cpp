#include "worker/trainer/model.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "worker/trainer/gradient_hook.h"

namespace lockstep {
namespace {

template <class Named>
std::vector<Named> each_once(const std::vector<Named>& all) {
  std::set<const c10::TensorImpl*> seen;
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
    if (!tensor.is_non_overlapping_and_dense()) tensor.set_data(tensor.detach().contiguous());
    all.push_back({name, tensor});
  };
  for (const Parameter& parameter : tensors.parameters) add(parameter.name, parameter.tensor);
  for (const ModelBuffer& buffer : tensors.buffers) add(buffer.name, buffer.tensor);
  return all;
}

std::vector<ModelBuffer> averaged_buffers(const ModelTensors& tensors) {
  std::vector<ModelBuffer> buffers = each_once(tensors.buffers);
  std::erase_if(buffers, [](const ModelBuffer& buffer) {
    // Masks, of booleans or of infinities, have no average.
    const at::Tensor& tensor = buffer.tensor;
    return !tensor.defined() || tensor.scalar_type() == at::kBool || !tensor.isfinite().all().item<bool>();
  });
  return buffers;
}

}  // namespace

Model::Model(const ModelTensors& tensors, c10::Device device)
    : state_dict_(checked_state_dict(tensors, device)), statistics_(averaged_buffers(tensors)) {
  for (const Parameter& parameter : each_once(tensors.parameters)) {
    const at::Tensor& tensor = parameter.tensor;
    if (!tensor.defined() || !tensor.requires_grad() || tensor.numel() == 0) continue;
    if (tensor.scalar_type() != at::kFloat) {
      throw InputError{text("the parameter ", in_quotes(parameter.name), " is of type ", tensor.scalar_type(),
                            ". Keep weights as floats, and use --precision for bf16 or fp16.")};
    }
    if (parameter.table && (tensor.dim() != 2 || !tensor.is_contiguous())) {
      throw InputError{
          text("the table ", in_quotes(parameter.name), " must be a contiguous matrix, a row for each id")};
    }
    detach_from_earlier_graphs(tensor);
    (parameter.table ? tables_ : dense_).push_back(parameter);
  }
  if (dense_.empty() && tables_.empty()) throw InputError{"the model has no parameter that requires a gradient"};
}

void Model::register_in(Registry& registry) const {
  for (const auto& [name, tensor] : each_once(state_dict_)) registry.add(text(Registry::kModelPrefix, name), tensor);
}

}  // namespace lockstep
