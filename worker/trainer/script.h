// An optional base for a task that runs a user's Python, in each pass and between steps. That code may do anything to
// the model that PyTorch allows, so the trainer checks it more closely than a C++ task.
#pragma once

#include <functional>
#include <map>

#include "worker/state/registry.h"
#include "worker/trainer/loss_parts.h"

namespace lockstep {

class Script {
 public:
  virtual ~Script() = default;

  // Asked once, at the start.
  [[nodiscard]] virtual std::int64_t uncounted_bytes() const = 0;  // Of weights allocated before counting began.
  [[nodiscard]] virtual std::vector<std::string> unproven_buffers() const = 0;  // Not known to be safe to average.
  [[nodiscard]] virtual std::string code()
      const = 0;  // A digest of the model's and the loss's source, where available.
  virtual void show_gradients_with(std::function<void()> show) = 0;  // `show` sets each .grad, for a callback.

  virtual VaryingState& own_state() = 0;  // Ranks may differ in it. Rank 0's is the one that is saved.

  // Called after the script has run. Returns the tensors that it may have written without bumping their version.
  // Throws InputError if it has changed the model in a way that the trainer cannot track.
  virtual std::vector<at::Tensor> inspect() = 0;

  // A line for each setting that a callback can change, such as a layer's mode or a learning rate. Ranks must agree.
  virtual std::string switches() = 0;

  // If defined, this replaces the last loss's weight, so that the host need not wait for the device to read it.
  virtual at::Tensor take_weight_on_device() = 0;
  virtual std::vector<LossPart> take_loss_parts() { return {}; }  // Of the last loss.

  // For metrics of the whole evaluation set: the data that the last Task::evaluate() kept, and the metrics' values.
  virtual std::string take_gathered() = 0;
  virtual std::map<std::string, double> measure_gathered(const std::vector<std::string>& in_order) = 0;
};

}  // namespace lockstep
