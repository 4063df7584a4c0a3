#include "python/src/fit/model_scan.h"

#include <span>

namespace lockstep {

std::string identities_of_values(PyObject* list_of_dicts) {
  std::vector<PyObject*> values;
  for (Py_ssize_t place = 0, length = PyList_Size(list_of_dicts); place < length; ++place) {
    PyObject* const dict = PyList_GetItem(list_of_dicts, place);
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(dict, &at, nullptr, &value) != 0;) values.push_back(value);
  }
  return {reinterpret_cast<const char*>(values.data()), std::span{values}.size_bytes()};
}

std::string TensorFlags::requires_grad() const {
  std::string flags;
  for (const at::Tensor& tensor : tensors) flags += tensor.requires_grad() ? 'y' : 'n';
  return flags;
}

}  // namespace lockstep
