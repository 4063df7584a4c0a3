// The one loop of Tacotron 2 that no library kernel can run: an LSTM and location-sensitive attention, each of which
// feeds the other. The loop holds only the work that depends on the previous step.
//
// Its backward pass is written by hand. Autograd would compute a gradient of every weight at every step, and keep every
// step's [samples, letters, width] attention features. Here each large gradient is one matrix product after the loop,
// and the features are recomputed in a buffer that stays in the cache.
#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep::tacotron2 {

// All tensors have one floating-point type. A state is the attention's context followed by the LSTM's output.
struct AttentionInputs {
  at::Tensor gates;      // [steps, samples, 4 * hidden]: the gates' input, without the recurrent term.
  at::Tensor memory;     // [samples, letters, context]
  at::Tensor keys;       // [samples, letters, width]
  at::Tensor recurrent;  // [4 * hidden, context + hidden]
  at::Tensor query;      // [width, hidden]
  at::Tensor location;   // [width, 2, kernel]: convolves the previous attention weights and their running sum.
  at::Tensor score;      // [width]
  at::Tensor padding;    // [samples, letters]: zero, or minus infinity where there is no letter. No gradient.
  at::Tensor dropout;    // [steps, samples, hidden], or none: multiplies the LSTM's output. No gradient.
};

struct Attended {
  at::Tensor states;   // [steps, samples, context + hidden]
  at::Tensor weights;  // [steps, samples, letters]
};

Attended attend(const AttentionInputs& inputs);

// Runs attend() one step at a time and without gradients, for inference, where a step's gates depend on the last step.
class AttentionSteps {
 public:
  // What the steps record. Cells, states and history start with a row of zeros, the state before the first step.
  struct Tape {
    at::Tensor gates;  // After their sigmoid or tanh.
    at::Tensor cells;
    at::Tensor states;
    at::Tensor history;  // [steps + 1, 2, samples, letters + kernel - 1]: what `location` convolves.
    at::Tensor queries;
    at::Tensor weights;
  };

  // Overwrites `inputs.gates`. The caller must fill a step's row of it before running that step.
  explicit AttentionSteps(const AttentionInputs& inputs);

  at::Tensor run(std::int64_t step);  // Returns the new state.
  [[nodiscard]] const Tape& tape() const { return tape_; }

  // The features that attention scores come from. They use sigmoid(2x) for the paper's tanh(x), which takes a CPU three
  // times as long. The result is the same: tanh(x) = 2 sigmoid(2x) - 1, and softmax ignores the constant.
  class Features {
   public:
    Features(const AttentionInputs& inputs, const Tape& tape);
    void compute(std::int64_t step);

    at::Tensor windows;  // [2 * kernel, samples * letters]
    at::Tensor values;   // [samples, letters, width]
    at::Tensor rows;     // The same, as [samples * letters, width].

   private:
    at::Tensor keys_;
    at::Tensor location_;
    at::Tensor queries_;
    at::Tensor all_windows_;
  };

 private:
  void run_lstm(std::int64_t step, const at::Tensor& output);

  AttentionInputs inputs_;
  Tape tape_;
  Features features_;
  at::Tensor scores_;
  at::Tensor context_;
};

}  // namespace lockstep::tacotron2
