// The trainer's only contact with autograd's internals.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

#include "worker/task/task.h"

namespace lockstep {

// Calls back from within backward when a parameter's gradient arrives. It is active only while `ours` is true, so that
// it ignores other backward passes, such as one that a loss runs for itself.
class GradientHook {
 public:
  using Callback = std::function<void(const at::Tensor& gradient)>;

  enum class Mode : std::uint8_t {
    kAfterAccumulation,  // The gradient is already part of parameter.grad().
    kInstead,            // The callback takes it, and parameter.grad() never sees it.
  };

  GradientHook(const at::Tensor& parameter, Mode mode, const bool& ours, Callback callback);
  GradientHook(GradientHook&& from) noexcept;
  ~GradientHook();

  // Whether the running backward pass reaches this parameter. Call it only from within that pass.
  [[nodiscard]] bool in_running_graph() const;

  // Giving a parameter other memory with set_(), as an RNN's flatten_parameters() does, also gives it a new node in
  // autograd's graphs, which lacks the hook until it is renewed.
  [[nodiscard]] bool is_lost() const;
  void renew();

 private:
  void install();
  void remove();

  struct State;
  std::unique_ptr<State> state_;
};

// While it lives, the hooks that a script has put on these parameters do not run.
class HooksDisabledGuard {
 public:
  explicit HooksDisabledGuard(const std::vector<Parameter>& parameters);
  ~HooksDisabledGuard();

 private:
  struct Hooks;
  std::vector<Hooks> hooks_;
};

bool has_hooks(const at::Tensor& parameter);
bool graph_has_hooks(const at::Tensor& output);  // Hooks on parameters do not count.

// Gives the parameter a new autograd node. A graph that the user still holds keeps the old one, its hooks and stream.
void detach_from_earlier_graphs(const at::Tensor& parameter);

void run_backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);

}  // namespace lockstep
