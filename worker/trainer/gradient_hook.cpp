#include "worker/trainer/gradient_hook.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <unordered_set>

namespace lockstep {
namespace {

using torch::autograd::variable_list;
using Node = decltype(torch::autograd::impl::grad_accumulator(std::declval<at::Tensor>()));  // Varies by version.

struct TakeGradient final : torch::autograd::FunctionPreHook {
  TakeGradient(const bool& is_ours, GradientHook::Callback taker) : ours(is_ours), take(std::move(taker)) {}

  variable_list operator()(const variable_list& gradients) override {
    if (!ours) return gradients;
    if (gradients.front().defined()) take(gradients.front());
    return variable_list(1);
  }

  const bool& ours;
  GradientHook::Callback take;
};

struct NoticeGradient final : torch::autograd::FunctionPostHook {
  NoticeGradient(const bool& is_ours, GradientHook::Callback noticer) : ours(is_ours), notice(std::move(noticer)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& gradients) override {
    if (ours && gradients.front().defined()) notice(gradients.front());
    return outputs;
  }

  const bool& ours;
  GradientHook::Callback notice;
};

// A frozen parameter has no AccumulateGrad node, so this makes the one that it will use once it is thawed.
Node accumulator_of(const at::Tensor& parameter) {
  const bool was_required = parameter.requires_grad();
  Node node = torch::autograd::impl::grad_accumulator(parameter.requires_grad_());
  parameter.requires_grad_(was_required);
  return node;
}

}  // namespace

struct GradientHook::State {
  at::Tensor parameter;
  Mode mode;
  const bool& ours;
  Callback callback;
  Node node;  // The parameter holds only a weak reference, so this one keeps the node and its hooks alive.
  const void* hook = nullptr;
};

GradientHook::GradientHook(const at::Tensor& parameter, Mode mode, const bool& ours, Callback callback)
    : state_(std::make_unique<State>(State{parameter, mode, ours, std::move(callback)})) {
  install();
}

GradientHook::GradientHook(GradientHook&& from) noexcept = default;

GradientHook::~GradientHook() {
  if (state_) remove();
}

void GradientHook::install() {
  auto& [parameter, mode, ours, callback, node, hook] = *state_;
  node = accumulator_of(parameter);
  if (mode == Mode::kInstead) {
    node->add_pre_hook(std::make_unique<TakeGradient>(ours, callback));
    hook = node->pre_hooks().back().get();
  } else {
    node->add_post_hook(std::make_unique<NoticeGradient>(ours, callback));
    hook = node->post_hooks().back().get();
  }
}

void GradientHook::remove() {
  const auto is_ours = [this](const auto& hook) { return hook.get() == state_->hook; };
  std::erase_if(state_->node->pre_hooks(), is_ours);
  std::erase_if(state_->node->post_hooks(), is_ours);
}

bool GradientHook::is_lost() const {
  return torch::autograd::impl::try_get_grad_accumulator(state_->parameter).get() != state_->node.get();
}

void GradientHook::renew() {
  remove();
  install();
}

bool GradientHook::in_running_graph() const {
  return torch::autograd::get_current_graph_task_nodes_in_graph()->contains(state_->node.get());
}

struct HooksDisabledGuard::Hooks {
  at::Tensor parameter;
  std::vector<std::unique_ptr<torch::autograd::FunctionPreHook>> before;
  std::unique_ptr<torch::autograd::PostAccumulateGradHook> after;

  void swap() {
    before.swap(torch::autograd::impl::hooks(parameter));
    after.swap(torch::autograd::impl::post_acc_grad_hooks(parameter));
  }
};

HooksDisabledGuard::HooksDisabledGuard(const std::vector<Parameter>& parameters) {
  for (const Parameter& parameter : parameters) {
    if (has_hooks(parameter.tensor)) hooks_.emplace_back(Hooks{parameter.tensor}).swap();
  }
}

HooksDisabledGuard::~HooksDisabledGuard() {
  for (Hooks& hooks : hooks_) hooks.swap();
}

bool has_hooks(const at::Tensor& parameter) {
  return !torch::autograd::impl::hooks(parameter).empty() || torch::autograd::impl::post_acc_grad_hooks(parameter);
}

bool graph_has_hooks(const at::Tensor& output) {
  std::unordered_set<torch::autograd::Node*> seen;
  for (std::vector pending{output.grad_fn().get()}; !pending.empty();) {
    torch::autograd::Node* const node = pending.back();
    pending.pop_back();
    if (node == nullptr || node->next_edges().empty() || !seen.insert(node).second) continue;
    if (!node->tensor_pre_hooks().empty() || !node->pre_hooks().empty() || !node->post_hooks().empty()) return true;
    for (const torch::autograd::Edge& edge : node->next_edges()) pending.push_back(edge.function.get());
  }
  return false;
}

void detach_from_earlier_graphs(const at::Tensor& parameter) {
  using WeakNode = decltype(torch::autograd::AutogradMeta::grad_accumulator_);
  torch::autograd::impl::set_grad_accumulator(parameter, WeakNode{Node{}});
}

void run_backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients) {
  torch::autograd::backward(outputs, their_gradients);
}

}  // namespace lockstep
