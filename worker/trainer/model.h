#pragma once

#include "worker/task/task.h"
#include "worker/trainer/statistics.h"

namespace lockstep {

// A task's tensors, checked and sorted by how the trainer treats them. A tensor with several names appears once.
class Model {
 public:
  // Throws InputError.
  Model(const ModelTensors& tensors, c10::Device device, std::span<const std::string> unproven_buffers);

  // The trained parameters: those that have required a gradient at any time in the run.
  [[nodiscard]] const std::vector<Parameter>& dense() const { return dense_; }
  [[nodiscard]] const std::vector<Parameter>& tables() const { return tables_; }
  [[nodiscard]] const std::vector<Parameter>& frozen() const { return frozen_; }

  // Of those that were frozen at the start. The order of dense() and tables() does not depend on that of the calls.
  [[nodiscard]] const std::set<std::string>& thawed() const { return thawed_; }
  bool thaw(const std::set<std::string>& names);  // Whether any of them was frozen. Throws InputError.

  [[nodiscard]] Statistics& statistics() { return statistics_; }
  [[nodiscard]] bool is_averaged(const at::Tensor& tensor) const {
    return averaged_.contains(tensor.unsafeGetTensorImpl());
  }

  // All of them, frozen ones and each name of a tied one included.
  [[nodiscard]] const std::vector<NamedTensor>& state_dict() const { return state_dict_; }
  [[nodiscard]] const std::vector<NamedTensor>& distinct() const { return distinct_; }

  // Whether it is a view of another tensor's memory, or the reverse, as a decoder's weight may be of its encoder's.
  [[nodiscard]] bool shares_memory(const at::Tensor& tensor) const {
    return sharing_.contains(tensor.unsafeGetTensorImpl());
  }
  void find_shared_memory() { sharing_ = overlapping(distinct_); }

  [[nodiscard]] bool is_recurrent() const;

  void register_in(Registry& registry) const;

 private:
  [[nodiscard]] std::vector<NamedTensor> choose_averaged(const ModelTensors& tensors);
  void sort_parameters();

  std::vector<NamedTensor> state_dict_;
  std::vector<NamedTensor> distinct_;
  TensorSet sharing_;
  TensorSet averaged_;
  Statistics statistics_;
  std::vector<Parameter> parameters_;
  TensorSet trained_from_the_start_;
  std::set<std::string> thawed_;
  std::vector<Parameter> dense_;
  std::vector<Parameter> tables_;
  std::vector<Parameter> frozen_;
};

}  // namespace lockstep
