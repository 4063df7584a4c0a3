// Wrappers for the objects of lockstep/_fit_optimizers.py and _fit_script_state.py, which must outlive them.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <exception>

#include "python/src/fit/call_python.h"
#include "python/src/fit/own_updater.h"

namespace lockstep {

class PythonState final : public VaryingState {
 public:
  explicit PythonState(pybind11::handle state) : state_(state) {}

  Snapshot snapshot() override {
    return call_python([&] {
      const pybind11::tuple parts = state_.attr("snapshot")();
      return Snapshot{parts[0].cast<std::string>(), named(parts[1])};
    });
  }

  std::vector<NamedTensor> make_room(const std::string& outline) override {
    return call_python([&] { return named(state_.attr("make_room")(outline)); });
  }

  void adopt() override {
    call_python([&] { state_.attr("adopt")(); });
  }

 private:
  static std::vector<NamedTensor> named(const pybind11::dict& tensors) {
    std::vector<NamedTensor> all;
    for (const auto& [name, tensor] : tensors) all.push_back({name.cast<std::string>(), tensor.cast<at::Tensor>()});
    return all;
  }

  pybind11::handle state_;
};

class PythonOptimizer final : public OwnOptimizer {
 public:
  explicit PythonOptimizer(pybind11::handle optimizers) : optimizers_(optimizers), state_(optimizers) {}

  void use_masters(const std::vector<Masters::Pair>& masters) override {
    call_python([&] {
      pybind11::list list;
      for (const auto& [parameter, master] : masters) list.append(pybind11::make_tuple(parameter, master));
      optimizers_.attr("use_masters")(list);
    });
  }

  // The ranks have already committed to this step, so a failure is kept and thrown before their next vote.
  void step(const std::function<std::vector<Gradient>()>& gradients) override {
    try {
      const std::vector<Gradient> all = gradients();
      call_python([&] {
        pybind11::list list;
        for (const auto& [parameter, values, ids] : all) list.append(pybind11::make_tuple(parameter, values, ids));
        optimizers_.attr("step")(list);
      });
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  void throw_if_failed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  [[nodiscard]] double learning_rate() const override {
    return call_python([&] { return optimizers_.attr("learning_rate")().cast<double>(); });
  }

  VaryingState& state() override { return state_; }

 private:
  pybind11::handle optimizers_;
  PythonState state_;
  std::exception_ptr failure_;
};

}  // namespace lockstep
