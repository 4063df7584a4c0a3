// Hands a step's gradients to a script's own torch.optim optimizer.
#pragma once

#include "worker/trainer/updater.h"

namespace lockstep {

class OwnOptimizer {
 public:
  virtual ~OwnOptimizer() = default;

  virtual void use_masters(const std::vector<Masters::Pair>& masters) = 0;  // Called again when there are more.
  virtual void step(const std::function<std::vector<Gradient>()>& gradients) = 0;
  [[nodiscard]] virtual double learning_rate() const = 0;
  virtual VaryingState& state() = 0;
};

// Also keeps the weights' moving average, if the settings ask for one.
std::unique_ptr<Updater> make_own_updater(OwnOptimizer& optimizer, const Settings& settings, const Model& model,
                                          Device& device);

}  // namespace lockstep
