// The optimizer step, which turns gradients into new weights. The built-in optimizers are in fused_optimizers.cpp.
#pragma once

#include <map>

#include "kernels/device.h"
#include "worker/state/optimizer_state.h"
#include "worker/trainer/model.h"

namespace lockstep {

struct Update : UpdateScalars {
  std::span<const float> all_dense;  // What `dense` points into.
  std::vector<const float*> dense;   // By dense parameter, in its layout; null if no rank gave it a gradient.
  std::vector<const Rows*> tables;   // Likewise by table. Each capacity is the exact count of rows.
};

struct Gradient {
  at::Tensor parameter;
  at::Tensor values;  // Floats: like the parameter, or a row for each of `ids`.
  at::Tensor ids;     // For a table: distinct, in any order.
};

// Copies the gradients as PyTorch would have them: of the mean loss, and clipped. One kernel copies all dense ones.
std::vector<Gradient> scaled_gradients(const Model& model, const Update& update);

// Keeps each trained parameter's optimizer state and moving average, unless that is sharded.
class Updater {
 public:
  struct Average {
    at::Tensor parameter;
    at::Tensor values;
  };

  virtual ~Updater() = default;

  void init_missing_state();  // For each trained parameter that has none yet.
  virtual void register_in(Registry& registry);

  virtual void apply(const Update& update) = 0;
  [[nodiscard]] virtual bool is_built_in() const { return false; }
  [[nodiscard]] virtual double learning_rate(double scheduled) const { return scheduled; }  // Of the next update.

  std::vector<Average> averages(std::int64_t updates);  // As of that many updates. Empty without --ema.
  void restart_averages();                              // From the present weights.

  [[nodiscard]] std::vector<std::string> never_updated() const;

 protected:
  struct Trained {
    [[nodiscard]] at::Tensor weights() const { return master.defined() ? master : parameter.tensor.variable_data(); }
    [[nodiscard]] UpdateTarget target() const;
    [[nodiscard]] DenseUpdate averaging(Averaging how) const;

    Parameter parameter;
    at::Tensor master;  // Undefined if the parameter is fp32 itself.
    at::Tensor first_moment;
    at::Tensor second_moment;
    at::Tensor average;
    at::Tensor averaged_until;
    std::int64_t updates = 0;
  };

  Updater(const Settings& settings, const Model& model, Device& device)
      : settings_(settings), model_(model), kernels_(device.updates()) {}

  void round_masters(std::size_t count) const;  // Into the weights of the first `count` of trained_.
  virtual void init_optimizer_state(Trained& /*trained*/) {}

  // A row's average is updated only when the row is next touched, unless the table can change through shared memory.
  [[nodiscard]] bool averages_lazily(const Trained& each) const {
    return each.averaged_until.defined() && !model_.shares_memory(each.parameter.tensor);
  }

  const Settings& settings_;
  const Model& model_;
  UpdateKernels& kernels_;
  std::vector<Trained*> trained_;  // Dense parameters, then tables.

 private:
  std::map<std::string, Trained> by_name_;
};

// SGD, AdamW or Adagrad, by our own kernels.
std::unique_ptr<Updater> make_fused_updater(const Settings& settings, const Model& model, Device& device);

// An optional base for a task that brings its own optimizer.
class UpdaterSource {
 public:
  virtual ~UpdaterSource() = default;
  virtual std::unique_ptr<Updater> make_updater(const Settings& settings, const Model& model, Device& device) = 0;
};

// While it lives, the model computes with its averaged weights.
class AveragedWeights {
 public:
  AveragedWeights(const std::vector<Updater::Average>& averages, const Model& model);
  AveragedWeights(const AveragedWeights&) = delete;
  AveragedWeights& operator=(const AveragedWeights&) = delete;
  ~AveragedWeights();

 private:
  struct Raw {
    at::Tensor parameter;
    at::Tensor memory;
    at::Tensor values;  // A backup, if other tensors share the memory so that the average had to overwrite it.
  };

  std::vector<Raw> raw_;
};

}  // namespace lockstep
