#include "worker/trainer/masters.h"

#include "worker/shards/dense_shards.h"

namespace lockstep {

void Masters::add(const at::Tensor& parameter) {
  if (parameter.scalar_type() == at::kFloat) return;
  by_parameter_.try_emplace(parameter.unsafeGetTensorImpl(), Pair{parameter, parameter.variable_data().to(at::kFloat)});
}

at::Tensor Masters::of(const at::Tensor& parameter) const {
  const auto found = by_parameter_.find(parameter.unsafeGetTensorImpl());
  return found != by_parameter_.end() ? found->second.master : at::Tensor{};
}

std::vector<Masters::Pair> Masters::all() const {
  std::vector<Pair> pairs;
  pairs.reserve(by_parameter_.size());
  for (const auto& [address, pair] : by_parameter_) pairs.push_back(pair);
  return pairs;
}

void Masters::follow_write(const at::Tensor& tensor) const {
  const at::Tensor master = of(tensor);
  if (master.defined()) follow_written(master, tensor.variable_data());
}

}  // namespace lockstep
