// A loss over the whole batch, in three rounds with a collective between each: emit, score in blocks, and backward.
// The model itself never communicates, and the largest tensor is a micro-batch by the batch, never the batch squared.
#include "base/text.h"
#include "worker/trainer/loss_stage.h"

namespace lockstep {
namespace {

using Emitted = BatchWideLoss::Emitted;

class BatchWideStage final : public LossStage {
 public:
  BatchWideStage(BatchWideLoss& task, Replica& replica, Group& group)
      : task_(task),
        replica_(replica),
        group_(group),
        device_(replica.compute.kernels()),
        width_(task.shared_width()) {}

  void run(Attempt& attempt) override {
    const StepWork& work = attempt.work();
    const auto count = static_cast<std::size_t>(work.samples * width_);
    prepare_buffers(count);
    held_.assign(work.micro_batches.size(), {});

    const std::int64_t before = replica_.compute.memory().now;
    attempt.for_each_own_micro_batch([&](std::size_t micro_batch) { emit(attempt, micro_batch); });
    const MemoryUse after = replica_.compute.memory();
    gather(work);
    group_.lend_communicator();

    attempt.for_each_own_micro_batch([&](std::size_t micro_batch) { score(attempt, micro_batch); });
    communicate([&](Communicator& all) { all.all_reduce(sums_.data(), count, replica_.accumulator->type()); });

    const float* const totals = replica_.accumulator->totals(sums_.data(), count, totals_);
    attempt.for_each_own_micro_batch([&](std::size_t micro_batch) { backward(attempt, micro_batch, totals); });
    held_.clear();
    if (attempt.local_fault()) replica_.compute.release_cache();  // The autograd graphs were freed only just now.

    can_recompute_ = keeps_graphs_ && attempt.own_micro_batches().size() > 1;
    graphs_dominate_ = 2 * (after.now - before) > replica_.compute.memory().peak - before;
  }

  bool reduce_memory(bool last_resort) override {
    if (!can_recompute_ || !(graphs_dominate_ || last_resort)) return false;
    keeps_graphs_ = false;
    return true;
  }

  bool is_finite(const Batch& batch) override {
    const Emitted emitted = task_.emit(batch);
    return emitted.own.isfinite().all().item<bool>() && emitted.shared.isfinite().all().item<bool>();
  }

 private:
  struct Held {
    Emitted emitted;
    at::Tensor own_gradient;
  };

  [[nodiscard]] bool is_a_script() const { return replica_.interfaces.script != nullptr; }

  void prepare_buffers(std::size_t count) {
    const std::size_t sum_bytes = count * size_of(replica_.accumulator->type());
    if (sums_.size() < sum_bytes) {
      sums_ = group_.communicator->allocate(sum_bytes);
      group_.communicator->wait();
      shared_ = device_.allocate(count * sizeof(float));
      device_.zero(shared_.data(), shared_.size());  // A rank that fails still sends its rows.
      group_.charge_buffers();
    }
    device_.zero(sums_.data(), sum_bytes);
  }

  [[nodiscard]] at::Tensor rows_of(const float* all, std::int64_t first, std::int64_t count) const {
    return borrowed(all + (first * width_), {count, width_},
                    at::TensorOptions{at::kFloat}.device(replica_.compute.device()));
  }

  Emitted forward(Attempt& attempt, std::size_t micro_batch) {
    const Batch& batch = attempt.input(micro_batch);
    const Autocast autocast = attempt.autocast();
    return task_.emit(batch);
  }

  void emit(Attempt& attempt, std::size_t micro_batch) {
    const MicroBatch& part = attempt.work().micro_batches[micro_batch];
    Emitted emitted = forward(attempt, micro_batch);
    if (emitted.shared.sizes() != at::IntArrayRef{part.size(), width_}) {
      throw InputError{text("the task shares a tensor of shape ", emitted.shared.sizes(), " for ",
                            counted(part.size(), "sample"), ", but its shared_width() is ", width_)};
    }
    replica_.model.running_stats().reclaim_moved();
    if (is_a_script()) replica_.watch.refuse_writes("`embed`, whose backward pass comes later");
    attempt.collect_running_stats(micro_batch);
    rows_of(shared_.as<float>(), part.first, part.size()).copy_(emitted.shared.detach());
    held_[micro_batch].emitted = keeps_graphs_ ? std::move(emitted) : Emitted{emitted.own.detach(), {}};
  }

  void gather(const StepWork& work) {
    sends_.clear();
    receives_.clear();
    const std::size_t row_bytes = width_ * sizeof(float);
    for (const MicroBatch& part : work.micro_batches) {
      const std::span rows{shared_.data() + (part.first * row_bytes), part.size() * row_bytes};
      if (part.rank != group_.rank()) receives_.push_back({part.rank, rows});
      for (int peer = 0; part.rank == group_.rank() && peer < group_.size(); ++peer) {
        if (peer != part.rank) sends_.push_back({peer, rows});
      }
    }
    communicate([&](Communicator& all) { all.exchange(sends_, receives_); });
  }

  void score(Attempt& attempt, std::size_t micro_batch) {
    const StepWork& work = attempt.work();
    Held& held = held_[micro_batch];
    const at::Tensor own = held.emitted.own.detach().requires_grad_(held.emitted.own.is_floating_point());
    const at::Tensor shared = rows_of(shared_.as<float>(), 0, work.samples).requires_grad_();
    replica_.clock.enter(Phase::kForward);
    attempt.seed(micro_batch, /*use=*/1);
    Loss loss;
    {
      const Autocast autocast = attempt.autocast();
      loss = task_.block_loss(own, shared, work.micro_batches[micro_batch].first);
    }
    attempt.record(micro_batch, attempt.backward(micro_batch, loss));
    if (is_a_script()) {
      replica_.watch.after_pass();
      attempt.collect_running_stats(micro_batch);
    }
    held.own_gradient = own.grad();
    if (shared.grad().defined()) {
      replica_.accumulator->add(sums_.data(), shared.grad().const_data_ptr<float>(), shared.numel());
    }
  }

  void backward(Attempt& attempt, std::size_t micro_batch, const float* totals) {
    const MicroBatch& part = attempt.work().micro_batches[micro_batch];
    const Held held = std::move(held_[micro_batch]);
    // A recomputed forward gives the same result, since it has the same seed and running statistics.
    const Emitted emitted = keeps_graphs_ ? held.emitted : forward(attempt, micro_batch);

    std::vector<at::Tensor> outputs;
    std::vector<at::Tensor> gradients;
    const auto include = [&](const at::Tensor& output, const at::Tensor& gradient) {
      if (!output.requires_grad() || !gradient.defined()) return;
      outputs.push_back(output);
      gradients.push_back(gradient);
    };
    include(emitted.own, held.own_gradient);
    include(emitted.shared, rows_of(totals, part.first, part.size()));
    attempt.before_final_backward(micro_batch);
    if (!outputs.empty()) attempt.backward(outputs, gradients);
    replica_.model.running_stats().restore();
  }

  template <class Collective>
  void communicate(const Collective& collective) {
    replica_.clock.enter(Phase::kCommunication);
    group_.communicate_after_compute();
    collective(*group_.communicator);
    group_.compute_after_communication();
  }

  BatchWideLoss& task_;
  Replica& replica_;
  Group& group_;
  Device& device_;
  std::int64_t width_;
  Buffer shared_;  // Every sample's shared row.
  Buffer sums_;    // The sums of those rows' gradients.
  Buffer totals_;
  std::vector<Held> held_;  // By micro-batch.
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
  bool keeps_graphs_ = true;
  bool can_recompute_ = false;
  bool graphs_dominate_ = false;  // Whether the kept autograd graphs took most of the memory.
};

}  // namespace

std::unique_ptr<LossStage> make_batch_wide_stage(BatchWideLoss& loss, Replica& replica, Group& group) {
  return std::make_unique<BatchWideStage>(loss, replica, group);
}

}  // namespace lockstep
