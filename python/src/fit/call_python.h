#pragma once

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>

#include "worker/task/bad_sample.h"

namespace lockstep {

// Runs `call` with the GIL. A Python exception is rethrown as the C++ exception that the trainer expects for it.
template <class Call>
auto call_python(const Call& call) {
  const pybind11::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const pybind11::error_already_set& error) {
    const pybind11::object trace = error.trace() ? error.trace() : pybind11::none{};
    const auto [kind, message] = pybind11::module_::import("lockstep._fit_errors")
                                     .attr("describe")(error.value(), trace)
                                     .cast<std::pair<std::string, std::string>>();
    if (kind == "memory") C10_THROW_ERROR(OutOfMemoryError, message);
    if (kind == "bad sample") throw BadSample{error.value().attr("index").cast<std::int64_t>(), message};
    if (kind == "input") throw InputError{message};
    throw std::runtime_error{message};
  }
}

}  // namespace lockstep
