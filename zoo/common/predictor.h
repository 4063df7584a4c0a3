#pragma once

#include <span>

#include "zoo/common/prediction.h"
#include "zoo/common/saved_run.h"

namespace lockstep {

// A trained model in evaluation mode. It is made and called without gradients.
class Predictor {
 public:
  virtual ~Predictor() = default;

  // One input: a file's path, or text. An InputError loses this input alone.
  [[nodiscard]] virtual Batch read(const std::string& input) const = 0;

  // One prediction for each of `inputs`, whose `tensors` are now on the model's device.
  virtual std::vector<Prediction> predict(std::span<const Batch> inputs) = 0;

  [[nodiscard]] virtual std::size_t most_at_once() const { return 1; }
};

}  // namespace lockstep
