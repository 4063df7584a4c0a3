#include "worker/trainer/gradient_hook.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

namespace lockstep {
namespace {

using torch::autograd::variable_list;
using Node = decltype(torch::autograd::impl::grad_accumulator(std::declval<at::Tensor>()));  // It varies by version.

struct TakeGradient final : torch::autograd::FunctionPreHook {
  explicit TakeGradient(GradientHook::Callback taker) : take(std::move(taker)) {}

  variable_list operator()(const variable_list& gradients) override {
    if (gradients.front().defined()) take(gradients.front());
    return variable_list(1);
  }

  GradientHook::Callback take;
};

struct NoticeGradient final : torch::autograd::FunctionPostHook {
  explicit NoticeGradient(GradientHook::Callback noticer) : notice(std::move(noticer)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& gradients) override {
    if (gradients.front().defined()) notice(gradients.front());
    return outputs;
  }

  GradientHook::Callback notice;
};

}  // namespace

struct GradientHook::State {
  Node node;  // The parameter holds it weakly, so without us it would vanish with its hooks.
  const void* hook = nullptr;
};

GradientHook::GradientHook(const at::Tensor& parameter, Mode mode, Callback callback)
    : state_(std::make_unique<State>(State{torch::autograd::impl::grad_accumulator(parameter)})) {
  if (mode == Mode::kInstead) {
    state_->node->add_pre_hook(std::make_unique<TakeGradient>(std::move(callback)));
    state_->hook = state_->node->pre_hooks().back().get();
  } else {
    state_->node->add_post_hook(std::make_unique<NoticeGradient>(std::move(callback)));
    state_->hook = state_->node->post_hooks().back().get();
  }
}

GradientHook::GradientHook(GradientHook&& from) noexcept = default;

GradientHook::~GradientHook() {
  if (!state_) return;
  const auto is_ours = [this](const auto& hook) { return hook.get() == state_->hook; };
  std::erase_if(state_->node->pre_hooks(), is_ours);
  std::erase_if(state_->node->post_hooks(), is_ours);
}

bool GradientHook::in_running_graph() const {
  return torch::autograd::get_current_graph_task_nodes_in_graph()->contains(state_->node.get());
}

void detach_from_earlier_graphs(const at::Tensor& parameter) {
  using WeakNode = decltype(torch::autograd::AutogradMeta::grad_accumulator_);
  torch::autograd::impl::set_grad_accumulator(parameter, WeakNode{Node{}});
}

void run_backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients) {
  torch::autograd::backward(outputs, their_gradients);
}

}  // namespace lockstep
