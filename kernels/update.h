// Fused optimizer steps: scaling, weight decay, the update and the weights' moving average in one pass over memory.
// The rules are PyTorch's. Each gives the same bits on every CPU and GPU, so replicas on unequal hardware stay
// identical. Weights, moments and averages that fall below 2^-100 become zero.
#pragma once

#include <span>

#include "kernels/types.h"

namespace lockstep {

// Row-wise Adagrad keeps one sum for each row of a table, of its gradients' mean squares. Elsewhere it is Adagrad.
enum class Optimizer : std::uint8_t { kSgd, kAdamW, kAdagrad, kRowwiseAdagrad };

constexpr bool has_second_moment(Optimizer optimizer) { return optimizer != Optimizer::kSgd; }

// An exponential moving average whose update number t (from 1) keeps min(decay, t / (t + 9)) of the old value, so that
// a short run forgets its random start.
struct Averaging {
  double decay = 0;
  std::int64_t updates = 0;  // So far, the one being made included.
};

struct UpdateRule {
  Optimizer optimizer = Optimizer::kSgd;
  double gradient_scale = 1;  // Applied first: undoes the loss's weight and scale, and clips.
  double learning_rate = 0;
  double weight_decay = 0;  // Decoupled for AdamW; added to the gradient for the others.
  double momentum = 0;      // SGD's momentum, or AdamW's beta 1.
  double beta2 = 0;
  double epsilon = 0;
  std::int64_t step = 1;  // Updates of this tensor, this one included, for AdamW's bias correction.
  Averaging averaging;
};

// One parameter and its state, all of one length and layout. What a rule does not use is null.
struct UpdateTarget {
  float* weights = nullptr;
  float* first_moment = nullptr;   // SGD with momentum, AdamW.
  float* second_moment = nullptr;  // AdamW, Adagrad. For update_rows() with row-wise Adagrad, one a row.
  float* average = nullptr;
  std::int64_t* averaged_until = nullptr;  // Tables with an average: per row, the last update that it includes.
};

struct DenseUpdate {
  UpdateTarget target;
  const float* gradient = nullptr;  // Without one, only the average moves.
  std::size_t count = 0;
  UpdateRule rule;
};

class UpdateKernels {
 public:
  virtual ~UpdateKernels() = default;

  virtual void update(const UpdateTarget& target, const float* gradient, std::size_t count, const UpdateRule& rule) = 0;
  // For a dense parameter that had no gradient in this step.
  virtual void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) = 0;

  // One launch on a GPU, however many there are. So no two of them may write the same memory.
  virtual void update_all(std::span<const DenseUpdate> updates) {
    for (const auto& [target, gradient, count, rule] : updates) {
      if (gradient != nullptr) {
        update(target, gradient, count, rule);
      } else {
        update_average(target.average, target.weights, count, rule.averaging);
      }
    }
  }

  // Updates only the given rows. A row's weights have not changed since its last update, so its average first catches
  // up with the skipped updates, in closed form.
  virtual void update_rows(const UpdateTarget& target, const Rows& gradient, std::int64_t width,
                           const UpdateRule& rule) = 0;
  // Writes every row's average as of `averaging.updates`, and leaves the target as it is.
  virtual void read_row_averages(float* to, const UpdateTarget& target, TableShape table, Averaging averaging) = 0;
};

}  // namespace lockstep
