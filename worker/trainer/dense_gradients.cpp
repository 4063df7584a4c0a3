#include "worker/trainer/dense_gradients.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

BucketLayout lay_out(const Model& model, std::size_t bucket_count) {
  std::vector<std::size_t> counts;
  for (const Parameter& parameter : model.dense()) counts.push_back(parameter.tensor.numel());
  return lay_out_buckets(counts, bucket_count);
}

// Statistics are complete only when the last forward is, and would not bear rounding, so they get the last bucket.
std::vector<Bucket> with_statistics(const BucketLayout& layout, std::size_t statistics) {
  std::vector<Bucket> buckets = layout.buckets;
  if (statistics > 0) buckets.push_back({.offset = layout.count, .count = statistics, .may_round = false});
  return buckets;
}

}  // namespace

DenseGradients::DenseGradients(Model& model, Accumulator& accumulator, Compute& compute, Communicator& communicator,
                               std::size_t bucket_bytes, WireFormat wire, const bool& in_our_backward)
    : model_(model),
      accumulator_(accumulator),
      compute_(compute),
      layout_(lay_out(model, bucket_bytes / size_of(accumulator.type()))),
      bytes_((layout_.count + model.statistics().count()) * size_of(accumulator.type())),
      sums_(bytes_ > 0 ? communicator.allocate(bytes_) : Buffer{}),
      sender_(communicator, compute.kernels(), with_statistics(layout_, model.statistics().count()), sums_.data(),
              accumulator.type(), wire),
      touched_(model.dense().size()),
      ever_touched_(model.dense().size()),
      awaited_(model.dense().size()) {
  communicator.wait();
  for (std::size_t parameter = 0; parameter < model.dense().size(); ++parameter) {
    const at::Tensor& tensor = model.dense()[parameter].tensor;
    const TensorLayout& layout = layouts_.emplace_back(tensor);
    views_.push_back(accumulator.type() == DType::kFloat32 ? layout.over(sums_at(offset_of(parameter))) : at::Tensor{});
    hooks_.emplace_back(tensor, GradientHook::Mode::kAfterAccumulation, in_our_backward,
                        [this, parameter](const at::Tensor& gradient) { on_gradient(parameter, gradient); });
  }
  compute.charge(static_cast<std::int64_t>(bytes_));
  totals();  // Makes its scratch now, while memory is not yet short.
}

DenseGradients::~DenseGradients() { compute_.charge(-static_cast<std::int64_t>(bytes_)); }

std::byte* DenseGradients::sums_at(std::size_t offset) const {
  return sums_.data() + (offset * size_of(accumulator_.type()));
}

void DenseGradients::clear() {
  if (bytes_ > 0) compute_.kernels().zero(sums_.data(), bytes_);
  touched_.assign(touched_.size(), false);
  awaited_in_bucket_.clear();
  sending_ = came_late_ = false;
}

// Nothing says when a gradient arrives that has lost its hook, so no bucket may leave before the end.
void DenseGradients::begin_backward() {
  for (std::size_t at = 0; at < views_.size(); ++at) {
    const bool lost = hooks_[at].is_lost();
    model_.dense()[at].tensor.mutable_grad() = lost ? at::Tensor{} : views_[at];
    sending_ = sending_ && !lost;
  }
}

void DenseGradients::end_backward() {
  for (std::size_t at = 0; at < views_.size(); ++at) {
    at::Tensor& gradient = model_.dense()[at].tensor.mutable_grad();
    if (hooks_[at].is_lost()) {
      if (gradient.defined()) on_gradient(at, gradient);
      hooks_[at].renew();
    }
    gradient.reset();
  }
}

void DenseGradients::collect_statistics(std::int64_t samples) {
  model_.statistics().collect(accumulator_, sums_at(layout_.count), samples);
}

void DenseGradients::touch_as_before() { touched_ = ever_touched_; }

// A parameter that this pass does not use must not hold back its bucket and all after it.
void DenseGradients::await_those_in_the_graph() {
  awaited_in_bucket_.assign(layout_.buckets.size(), 0);
  for (std::size_t parameter = 0; parameter < hooks_.size(); ++parameter) {
    awaited_[parameter] = hooks_[parameter].in_running_graph();
    if (awaited_[parameter]) ++awaited_in_bucket_[layout_.slots[parameter].bucket];
  }
}

void DenseGradients::on_gradient(std::size_t parameter, const at::Tensor& gradient) {
  const Parameter& owner = model_.dense()[parameter];
  if (gradient.is_sparse()) {
    throw InputError{text(in_quotes(owner.name), " got a sparse gradient, which would be sent and updated whole. ",
                          "Declare it a table (Parameter::table), or look it up with sparse off.")};
  }
  const Slot slot = layout_.slots[parameter];
  if (at::Tensor& own = owner.tensor.mutable_grad(); own.defined() && !own.is_same(views_[parameter])) {
    const at::Tensor values = layouts_[parameter].of(std::exchange(own, views_[parameter]), owner.name);
    accumulator_.add_gradient(sums_at(slot.offset), values.const_data_ptr<float>(), values.numel());
  }
  if (owner.tensor.requires_grad()) touched_[parameter] = ever_touched_[parameter] = true;
  if (!sending_) return;

  if (awaited_in_bucket_.empty()) await_those_in_the_graph();
  // A backward nested in another, as in activation checkpointing, can bring gradients that the graph did not show.
  if (slot.bucket < sender_.released()) came_late_ = true;
  if (awaited_[parameter]) --awaited_in_bucket_[slot.bucket];
  awaited_[parameter] = false;

  std::size_t full = sender_.released();
  while (full < awaited_in_bucket_.size() && awaited_in_bucket_[full] == 0) ++full;
  sender_.release_up_to(full);
}

void DenseGradients::send_the_rest() {
  sending_ = false;
  sender_.release_all();
}

void DenseGradients::report(Vote& vote) const {
  if (came_late_) vote.raise(VoteFlag::kLateGradient);
  for (std::size_t parameter = 0; parameter < touched_.size(); ++parameter) {
    if (touched_[parameter]) vote.touch(parameter);
  }
}

const float* DenseGradients::totals() {
  return accumulator_.totals(sums_.data(), layout_.count + model_.statistics().count(), totals_);
}

}  // namespace lockstep
