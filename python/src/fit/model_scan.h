// Looks over every part of a model several times a step, where Python's own loops would cost over 1% of it.
#pragma once

#include <ATen/core/Tensor.h>
#include <Python.h>

#include <string>
#include <vector>

namespace lockstep {

std::string identities_of_values(PyObject* list_of_dicts);  // Their addresses, as bytes.

struct TensorFlags {
  [[nodiscard]] std::string requires_grad() const;  // A letter for each tensor.

  std::vector<at::Tensor> tensors;
};

}  // namespace lockstep
