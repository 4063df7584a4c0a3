#include "worker/trainer/group.h"

#include <c10/util/ScopeExit.h>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

// PyTorch would add a leftover gradient to the step's. We cannot, since we do not know how many samples it stands for.
void refuse_gradients_left_in(
    const std::vector<Parameter>& parameters,
    std::string_view remedy = "call model.zero_grad() after it, or use torch.autograd.grad()") {
  for (const Parameter& parameter : parameters) {
    at::Tensor& left = parameter.tensor.mutable_grad();
    if (!left.defined()) continue;
    if ((left.is_sparse() ? left._values() : left).any().item<bool>()) {
      throw InputError{text("the loss called backward(), which left a gradient in ", in_quotes(parameter.name),
                            ". Add that term to the loss that you return. If it is not meant to train the model, ",
                            remedy, ".")};
    }
    left.reset();
  }
}

}  // namespace

Group::Group(std::unique_ptr<Communicator> connected, Replica& replica, std::vector<int> host_of_rank, Log& log)
    : communicator(std::move(connected)),
      host(*communicator),
      link(measure_link(*communicator)),
      bucket_bytes(replica.settings.bucket_size > 0 ? replica.settings.bucket_size : bucket_bytes_for(link, size())),
      replica_(replica),
      wire_(usable_wire(replica.settings, size(), log)),
      sparse_options_{replica.settings.sparse_scheme, replica.settings.sparse_wire == WireFormat::kBf16, host_of_rank},
      computed_(replica.compute.kernels().make_event()),
      communicated_(communicator->device().make_event()) {
  host_of_rank.resize(size());
  if (replica.shards) shards.emplace(*replica.shards, *communicator, host, std::move(host_of_rank), log);
  if (!replica.model.sharded_tables().empty()) rows.emplace(replica, *shards, *communicator, in_our_backward_);
  allocate_gradients();
}

Group::~Group() {
  reset_grads();
  replica_.compute.charge(-charged_);
}

void Group::allocate_gradients() {
  Replica& own = replica_;
  dense.emplace(own, *communicator, bucket_bytes, wire_, in_our_backward_);
  tables.emplace(own.model, *own.accumulator, own.compute.kernels(), *communicator, link, sparse_options_,
                 in_our_backward_);
  charge_buffers();
}

void Group::charge_buffers() {
  const std::int64_t held = replica_.compute.kernels().meter().bytes() + communicator->device().meter().bytes() -
                            transports_own_bytes_ - replica_.watch.backup_bytes();
  if (held != charged_) replica_.compute.charge(held - std::exchange(charged_, held));
}

void Group::reset_grads() {
  const Model& model = replica_.model;
  for (const auto* kind : {&model.dense(), &model.tables(), &model.frozen()}) {
    for (const Parameter& parameter : *kind) parameter.tensor.mutable_grad().reset();
  }
}

// A script sees no .grad during forward, so nothing that it does there can change the sums. A C++ task's loss is a sum
// by contract, so a backward pass that the task runs itself may add to them.
void Group::clear_gradients() {
  reset_grads();
  dense->clear();
  tables->clear();
  in_our_backward_ = replica_.interfaces.script == nullptr;
}

void Group::backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients) {
  std::optional<HooksDisabledGuard> hooks_disabled;  // They run later, on the reduced gradients.
  if (replica_.interfaces.script != nullptr) {
    refuse_gradients_left_in(replica_.model.dense());
    refuse_gradients_left_in(replica_.model.tables());
    if (rows) refuse_gradients_left_in(rows->small_tables(), "use torch.autograd.grad()");
    hooks_disabled.emplace(replica_.model.dense());
  }
  const auto end =
      c10::make_scope_exit([this, before = std::exchange(in_our_backward_, true)] { in_our_backward_ = before; });
  dense->begin_backward();
  run_backward(outputs, their_gradients);
  dense->end_backward();
  tables->end_backward();
  charge_buffers();
}

void Group::lend_communicator() {
  if (rows) rows->fetch_ahead();
}

void Group::claim_communicator() {
  if (rows) rows->finish_fetching_ahead();
}

void Group::communicate_after_compute() {
  claim_communicator();
  replica_.compute.kernels().record(*computed_);
  communicator->device().wait_for(*computed_);
}

void Group::compute_after_communication() {
  communicator->device().record(*communicated_);
  replica_.compute.kernels().wait_for(*communicated_);
}

}  // namespace lockstep
