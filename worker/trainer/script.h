// A task that derives from this too runs a script's code, in each pass and between steps. That code may do to the model
// whatever PyTorch allows, so the trainer follows it more closely than a model that was written for it.
#pragma once

#include <functional>
#include <map>

#include "worker/state/registry.h"

namespace lockstep {

class Script {
 public:
  virtual ~Script() = default;

  // Asked once, at the start.
  [[nodiscard]] virtual std::int64_t uncounted_bytes() const = 0;  // Of weights that are older than the memory limit.
  [[nodiscard]] virtual std::vector<std::string> unproven_buffers() const = 0;  // Not known to bear averaging.
  [[nodiscard]] virtual std::string code()
      const = 0;  // Changes when the model or the loss is edited, where that shows.
  virtual void show_gradients_with(std::function<void()> show) = 0;  // Which sets each .grad, for a callback.

  virtual VaryingState& own_state() = 0;  // Ranks may differ in it. Rank 0's is the one that is saved.

  // After any of its code has run. Returns the tensors that it could have written to without changing their version.
  // Throws InputError if it has changed the model in a way that cannot be followed.
  virtual std::vector<at::Tensor> inspect() = 0;

  // What callbacks have switched, such as a layer's mode or a learning rate: a line each. Ranks must agree on it.
  virtual std::string switches() = 0;

  // If defined, it takes the place of the last loss's weight, which the host would have had to wait for.
  virtual at::Tensor take_weight_on_device() = 0;

  // Metrics of the whole evaluation set: what the last call of Task::evaluate() kept for them, and their values.
  virtual std::string take_gathered() = 0;
  virtual std::map<std::string, double> measure_gathered(const std::vector<std::string>& in_order) = 0;
};

}  // namespace lockstep
