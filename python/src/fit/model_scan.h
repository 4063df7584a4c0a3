// Scans of all of a model's modules and parameters. They run several times a step, and in Python would cost over 1%.
#pragma once

#include <ATen/core/Tensor.h>
#include <Python.h>

#include <string>
#include <vector>

namespace lockstep {

std::string identities_of_values(PyObject* list_of_dicts);  // The addresses of the dicts' values, as bytes.

struct TensorFlags {
  [[nodiscard]] std::string requires_grad() const;  // 'y' or 'n' for each tensor.

  std::vector<at::Tensor> tensors;
};

}  // namespace lockstep
