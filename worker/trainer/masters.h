// Fp32 copies of weights that are trained in bf16 or fp16, to which most updates would be lost in rounding. The
// optimizer updates the master, and the model computes with the master rounded.
#pragma once

#include <map>

#include "worker/task/task.h"

namespace lockstep {

class Masters {
 public:
  struct Pair {
    at::Tensor parameter;
    at::Tensor master;
  };

  void add(const at::Tensor& parameter);                           // Does nothing for an fp32 one.
  [[nodiscard]] at::Tensor of(const at::Tensor& parameter) const;  // Undefined if it has none.
  [[nodiscard]] std::vector<Pair> all() const;

  // After something else than the optimizer may have written to `tensor`. Elements that it left keep their low bits.
  void follow_write(const at::Tensor& tensor) const;

 private:
  std::map<const c10::TensorImpl*, Pair> by_parameter_;
};

}  // namespace lockstep
