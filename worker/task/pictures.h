#pragma once

#include "worker/task/task.h"

namespace lockstep {

struct Picture {
  std::string name;

  // On any device. A matrix is drawn as a heat map, with its first row at the bottom. Bytes of [height, width, 3] are
  // red, green and blue, from the top.
  at::Tensor values;
};

// A task that also derives from this shows pictures in TensorBoard, at each evaluation.
class PictureSource {
 public:
  virtual ~PictureSource() = default;

  // Called on one worker, as Task::evaluate() is, with the first sample of the training or of the evaluation data.
  virtual std::vector<Picture> pictures(const Batch& batch) = 0;
};

}  // namespace lockstep
