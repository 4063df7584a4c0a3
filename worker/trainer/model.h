#pragma once

#include "worker/task/task.h"
#include "worker/trainer/registry.h"
#include "worker/trainer/statistics.h"

namespace lockstep {

// A task's tensors, checked and sorted by how the trainer treats them. A tied weight appears once.
class Model {
 public:
  Model(const ModelTensors& tensors, c10::Device device);  // Throws InputError.

  [[nodiscard]] const std::vector<Parameter>& dense() const { return dense_; }
  [[nodiscard]] const std::vector<Parameter>& tables() const { return tables_; }
  [[nodiscard]] Statistics& statistics() { return statistics_; }

  // All of them, frozen ones and each name of a tied one included.
  [[nodiscard]] const std::vector<NamedTensor>& state_dict() const { return state_dict_; }

  void register_in(Registry& registry) const;

 private:
  std::vector<NamedTensor> state_dict_;
  std::vector<Parameter> dense_;
  std::vector<Parameter> tables_;
  Statistics statistics_;
};

}  // namespace lockstep
