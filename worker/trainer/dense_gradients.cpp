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
                               std::size_t bucket_bytes, WireFormat wire)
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
    hooks_.emplace_back(model.dense()[parameter].tensor, GradientHook::Mode::kAfterAccumulation,
                        [this, parameter](const at::Tensor& gradient) { on_gradient(parameter, gradient); });
  }
  compute.charge(static_cast<std::int64_t>(bytes_));
  totals();  // Makes its scratch now, while memory is not yet short.
}

DenseGradients::~DenseGradients() {
  for (const Parameter& parameter : model_.dense()) parameter.tensor.mutable_grad().reset();
  compute_.charge(-static_cast<std::int64_t>(bytes_));
}

std::byte* DenseGradients::sums_at(std::size_t offset) const {
  return sums_.data() + (offset * size_of(accumulator_.type()));
}

void DenseGradients::clear() {
  if (bytes_ > 0) compute_.kernels().zero(sums_.data(), bytes_);
  for (std::size_t parameter = 0; parameter < touched_.size(); ++parameter) {
    accumulator_.attach(model_.dense()[parameter].tensor, sums_at(offset_of(parameter)));
  }
  touched_.assign(touched_.size(), false);
  awaited_in_bucket_.clear();
  sending_ = came_late_ = false;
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
  accumulator_.collect(owner.tensor, sums_at(slot.offset));
  touched_[parameter] = ever_touched_[parameter] = true;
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
  if (came_late_) vote.raise(Motion::kLateGradient);
  for (std::size_t parameter = 0; parameter < touched_.size(); ++parameter) {
    if (touched_[parameter]) vote.touch(parameter);
  }
}

const float* DenseGradients::totals() {
  return accumulator_.totals(sums_.data(), layout_.count + model_.statistics().count(), totals_);
}

}  // namespace lockstep
