// The trainer's only contact with autograd's internals.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

#include "worker/task/task.h"

namespace lockstep {

// Calls back from within backward when a parameter's gradient arrives, while `ours` is set. In any other backward pass,
// such as one that a loss runs for itself, it does nothing.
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

  // From within a backward pass: whether that pass reaches this parameter at all.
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
class HooksSetAside {
 public:
  explicit HooksSetAside(const std::vector<Parameter>& parameters);
  ~HooksSetAside();

 private:
  struct Hooks;
  std::vector<Hooks> hooks_;
};

bool has_hooks(const at::Tensor& parameter);
bool graph_has_hooks(const at::Tensor& output);  // On anything but its parameters.

// A graph that the user still holds keeps the parameter's node alive, with the hooks and the stream that it had then.
void detach_from_earlier_graphs(const at::Tensor& parameter);

void run_backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);

}  // namespace lockstep
