// The trainer's only contact with autograd's internals.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

namespace lockstep {

// Calls back from within backward when a parameter's gradient arrives, for as long as it lives.
class GradientHook {
 public:
  using Callback = std::function<void(const at::Tensor& gradient)>;

  enum class Mode : std::uint8_t {
    kAfterAccumulation,  // The gradient is already part of parameter.grad().
    kInstead,            // The callback takes it, and parameter.grad() never sees it.
  };

  GradientHook(const at::Tensor& parameter, Mode mode, Callback callback);
  GradientHook(GradientHook&& from) noexcept;
  ~GradientHook();

  // From within a backward pass: whether that pass reaches this parameter at all.
  [[nodiscard]] bool in_running_graph() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A graph that the user still holds keeps the parameter's node alive, with the hooks and the stream that it had then.
void detach_from_earlier_graphs(const at::Tensor& parameter);

void run_backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);

}  // namespace lockstep
