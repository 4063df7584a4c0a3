#pragma once

#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

// A run's folder, as a predictor sees it. Each of these throws InputError if the folder lacks what is asked for.
class SavedRun {
 public:
  virtual ~SavedRun() = default;

  [[nodiscard]] virtual const Settings& settings() const = 0;  // Its paths may lead nowhere by now.

  // What the task's AssetSource gave.
  [[nodiscard]] virtual bool has_asset(const std::string& name) const = 0;
  [[nodiscard]] virtual const std::vector<std::string>& texts(const std::string& name) const = 0;
  [[nodiscard]] virtual at::Tensor tensor(const std::string& name) const = 0;  // On the CPU.

  // Fills every parameter and buffer, by name and shape.
  virtual void load_weights(const ModelTensors& into) const = 0;
};

}  // namespace lockstep
