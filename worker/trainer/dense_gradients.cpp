#include "worker/trainer/dense_gradients.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

BucketLayout lay_out(const Model& model, std::size_t bucket_bytes, DType type, WireFormat wire) {
  std::vector<std::size_t> counts;
  for (const Parameter& parameter : model.dense()) counts.push_back(parameter.tensor.numel());
  const std::size_t each = wire == WireFormat::kInt8 ? 1 : wire == WireFormat::kInt16 ? 2 : size_of(type);
  return lay_out_buckets(counts, bucket_bytes / each, wire);
}

// Running statistics get the last bucket: they are complete only after the last forward, and must not be rounded.
std::vector<Bucket> with_running_stats(const BucketLayout& layout, std::size_t statistics) {
  std::vector<Bucket> buckets = layout.buckets;
  if (statistics > 0) buckets.push_back({.offset = layout.count, .count = statistics, .may_be_rounded = false});
  return buckets;
}

}  // namespace

DenseGradients::DenseGradients(Replica& replica, Communicator& communicator, std::size_t bucket_bytes, WireFormat wire,
                               const bool& in_our_backward)
    : model_(replica.model),
      accumulator_(*replica.accumulator),
      compute_(replica.compute),
      layout_(lay_out(model_, bucket_bytes, accumulator_.type(), wire)),
      bytes_((layout_.count + model_.running_stats().count()) * size_of(accumulator_.type())),
      sums_(bytes_ > 0 ? communicator.allocate(bytes_) : Buffer{}),
      wire_(make_wire(wire, {communicator, sums_.data(), accumulator_.type(), layout_.count}, replica)),
      sender_(communicator, compute_.kernels(), with_running_stats(layout_, model_.running_stats().count()), *wire_),
      touched_(model_.dense().size()),
      ever_touched_(model_.dense().size()),
      pending_(model_.dense().size()) {
  communicator.wait();
  for (std::size_t parameter = 0; parameter < model_.dense().size(); ++parameter) {
    const at::Tensor& tensor = model_.dense()[parameter].tensor;
    const TensorLayout& layout = layouts_.emplace_back(tensor);
    const bool sums_in_place = accumulator_.type() == DType::kFloat32 && tensor.scalar_type() == at::kFloat;
    views_.push_back(sums_in_place ? layout.over(sums_at(offset_of(parameter))) : at::Tensor{});
    hooks_.emplace_back(tensor, GradientHook::Mode::kAfterAccumulation, in_our_backward,
                        [this, parameter](const at::Tensor& gradient) { on_gradient(parameter, gradient); });
  }
  totals();  // Allocates its scratch buffer now, before memory gets short.
}

std::byte* DenseGradients::sums_at(std::size_t offset) const {
  return sums_.data() + (offset * size_of(accumulator_.type()));
}

void DenseGradients::clear() {
  if (bytes_ > 0) compute_.kernels().zero(sums_.data(), bytes_);
  touched_.assign(touched_.size(), false);
  pending_in_bucket_.clear();
  sending_ = came_late_ = false;
}

// If a parameter has lost its hook, we cannot tell when its gradient arrives, so no bucket is sent during backward.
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

void DenseGradients::collect_running_stats(std::int64_t samples) {
  model_.running_stats().collect(accumulator_, sums_at(layout_.count), samples);
}

void DenseGradients::touch_as_recorded() { touched_ = ever_touched_; }

// A parameter that this pass does not use must not hold back its bucket and all after it.
void DenseGradients::count_pending_gradients() {
  pending_in_bucket_.assign(layout_.buckets.size(), 0);
  for (std::size_t parameter = 0; parameter < hooks_.size(); ++parameter) {
    pending_[parameter] = hooks_[parameter].in_running_graph();
    if (pending_[parameter]) ++pending_in_bucket_[layout_.slots[parameter].bucket];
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
    const at::Tensor values = layouts_[parameter].of(std::exchange(own, views_[parameter]), owner.name).to(at::kFloat);
    accumulator_.add_gradient(sums_at(slot.offset), values.const_data_ptr<float>(), values.numel());
    wire_->take(slot.offset, {values.const_data_ptr<float>(), static_cast<std::size_t>(values.numel())});
  }
  if (owner.tensor.requires_grad()) touched_[parameter] = ever_touched_[parameter] = true;
  if (!sending_) return;

  if (pending_in_bucket_.empty()) count_pending_gradients();
  // A backward nested in another, as in activation checkpointing, can bring gradients that the outer graph lacks.
  if (slot.bucket < sender_.released()) came_late_ = true;
  if (pending_[parameter]) --pending_in_bucket_[slot.bucket];
  pending_[parameter] = false;

  std::size_t full = sender_.released();
  while (full < pending_in_bucket_.size() && pending_in_bucket_[full] == 0) ++full;
  sender_.release_up_to(full);
}

void DenseGradients::send_remaining() {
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
  const float* const all = accumulator_.totals(sums_.data(), layout_.count + model_.running_stats().count(), totals_);
  wire_->complete(const_cast<float*>(all));  // They lie in sums_ or in totals_.
  return all;
}

}  // namespace lockstep
