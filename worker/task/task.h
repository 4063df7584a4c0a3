// What the trainer needs of a model and its data. A task never communicates and never sees a rank: it is handed one
// micro-batch at a time, on any worker, and perhaps more than once.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "worker/plan/sample.h"

namespace lockstep {

// A micro-batch, as a data set loads it. The trainer moves `tensors` to the model's device, so keep them compact (bytes
// rather than floats) and convert them in the task.
struct Batch {
  std::vector<at::Tensor> tensors;
  std::vector<at::Tensor> on_host;  // These stay on the CPU, as sequence lengths should.
};

class Stream;

class Dataset {
 public:
  virtual ~Dataset() = default;

  [[nodiscard]] virtual std::int64_t size() const = 0;

  // Called from several threads at once. Draws random numbers from each sample's seed, never from LibTorch's generator.
  [[nodiscard]] virtual Batch load(std::span<const Sample> samples) const = 0;

  // A positive number that a sample's time and memory are roughly in proportion to, such as its frames. Must be cheap.
  [[nodiscard]] virtual double cost(std::int64_t /*index*/) const { return 1; }

  // For training on some samples more often than on others: the running total of their weights, one for each sample.
  [[nodiscard]] virtual std::span<const double> cumulative_weights() const { return {}; }

  // If there are any, an epoch visits them a window at a time, and each worker reads only its share of them.
  [[nodiscard]] virtual Blocks blocks() const { return {}; }

  // The blocks that hold these samples will soon be loaded, in this order. It must not wait for them.
  virtual void prefetch(std::span<const std::int64_t> /*indices*/) const {}

  [[nodiscard]] virtual Stream* stream() const { return nullptr; }  // See stream.h.

  [[nodiscard]] virtual std::string describe(std::int64_t index) const { return "sample " + std::to_string(index); }

  // Changes when the contents do, so that neither a resumed run nor one rank can read other data unnoticed.
  [[nodiscard]] virtual std::uint64_t fingerprint() const { return 0; }
};

struct EvaluationSet {
  std::string name;  // If it is not empty, the set's metrics are called NAME/METRIC.
  const Dataset* data = nullptr;
};

struct Parameter {
  std::string name;
  at::Tensor tensor;   // Float, bf16 or fp16. One that does not require a gradient is frozen.
  bool table = false;  // An embedding table: its gradient travels as rows, and only those rows are updated.
  bool decays = true;  // Whether weight decay applies.
};

struct ModelBuffer {
  std::string name;
  at::Tensor tensor;
  bool constant = false;  // Otherwise what micro-batches do to it is averaged once a step, as BatchNorm needs.
};

class Table;

struct ModelTensors {
  std::vector<Parameter> parameters;  // In the order of their use in forward, so that gradients can leave early.
  std::vector<ModelBuffer> buffers;
  std::vector<Table*> tables;  // See table.h. The task owns them.
};

// A step minimises the total of `sum` over the total of `weight`, across the whole batch.
struct Loss {
  at::Tensor sum;
  double weight = 0;  // The number of samples or tokens in the sum.
};

// A metric is reported as the total of `sum` over the total of `weight`.
struct Tally {
  double sum = 0;
  double weight = 0;
};
using Tallies = std::map<std::string, Tally>;

// A loss in which a sample does not depend on the samples of other micro-batches.
class SampleLoss {
 public:
  virtual ~SampleLoss() = default;

  virtual Loss loss(const Batch& batch) = 0;

  // Whether batches of equal shapes run the same kernels and have the same weight, with no read by the host. CUDA
  // graphs need that.
  [[nodiscard]] virtual bool replayable() const { return false; }

  // Called when backward has thrown. It may throw something more telling instead, such as a Python traceback.
  virtual void explain_failed_backward() {}
};

// A loss in which each sample is compared with the whole global batch, as with in-batch negatives.
class BatchWideLoss {
 public:
  // `own` stays with its micro-batch. `shared` is [samples, shared_width()], and is gathered from all of them as
  // floats.
  struct Emitted {
    at::Tensor own;
    at::Tensor shared;
  };

  virtual ~BatchWideLoss() = default;

  [[nodiscard]] virtual std::int64_t shared_width() const = 0;
  virtual Emitted emit(const Batch& batch) = 0;

  // The loss of one micro-batch, whose rows of `all_shared` start at `first`.
  virtual Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t first) = 0;
};

// A task also derives from one of SampleLoss and BatchWideLoss.
class Task {
 public:
  virtual ~Task() = default;

  // The tensors must already be on the device that the task was made for.
  virtual ModelTensors tensors() = 0;
  virtual void set_training(bool training) = 0;

  [[nodiscard]] virtual const Dataset& train_data() const = 0;
  [[nodiscard]] virtual const Dataset* eval_data() const = 0;  // May be null.

  // Override it for several sets. The first one's loss is also the run's "loss".
  [[nodiscard]] virtual std::vector<EvaluationSet> evaluation_sets() const {
    if (eval_data() == nullptr || (eval_data()->size() == 0 && eval_data()->stream() == nullptr)) return {};
    return {{"", eval_data()}};
  }

  // Called without gradients. Unless --watch names another, "loss" picks the best checkpoint and stops a run early.
  virtual Tallies evaluate(const Batch& batch) = 0;

  [[nodiscard]] virtual std::int64_t least_micro_batch() const { return 1; }  // BatchNorm needs 2.
  [[nodiscard]] virtual std::int64_t skipped_samples() const { return 0; }    // Left out when the data was read.
};

}  // namespace lockstep
