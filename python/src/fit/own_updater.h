// Hands a step's gradients to an optimizer that is not ours.
#pragma once

#include "worker/trainer/updater.h"

namespace lockstep {

// Views of the trainer's memory, to be read during the call alone.
struct GradientView {
  at::Tensor parameter;
  at::Tensor values;  // Like the parameter, or a row for each of `ids`.
  at::Tensor ids;     // For a table: distinct, in any order.
};

class OwnOptimizer : public VaryingState {
 public:
  virtual void step(const std::vector<GradientView>& gradients, double scale) = 0;
  [[nodiscard]] virtual double learning_rate() const = 0;
};

// Also keeps the weights' moving average, if the settings ask for one.
std::unique_ptr<Updater> make_own_updater(OwnOptimizer& optimizer, const Settings& settings, const Model& model,
                                          Device& device);

}  // namespace lockstep
