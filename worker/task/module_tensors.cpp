#include "worker/task/module_tensors.h"

#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>

#include <set>

namespace lockstep {
namespace {

using Identities = std::set<const c10::TensorImpl*>;

template <class Embedding>
void note_if_sparse(Identities& tables, const torch::nn::Module& module) {
  const auto* embedding = dynamic_cast<const Embedding*>(&module);
  if (embedding != nullptr && embedding->options.sparse()) tables.insert(embedding->weight.unsafeGetTensorImpl());
}

}  // namespace

ModelTensors tensors_of(const torch::nn::Module& module) {
  Identities tables;
  const auto note = [&](const torch::nn::Module& each) {
    note_if_sparse<torch::nn::EmbeddingImpl>(tables, each);
    note_if_sparse<torch::nn::EmbeddingBagImpl>(tables, each);
  };
  note(module);
  for (const auto& child : module.modules(/*include_self=*/false)) note(*child);

  ModelTensors tensors;
  for (const auto& named : module.named_parameters()) {
    tensors.parameters.push_back({.name = named.key(),
                                  .tensor = named.value(),
                                  .table = tables.contains(named.value().unsafeGetTensorImpl()),
                                  .decays = named.value().dim() > 1});
  }
  for (const auto& named : module.named_buffers()) tensors.buffers.push_back({named.key(), named.value()});
  return tensors;
}

}  // namespace lockstep
