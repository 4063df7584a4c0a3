// The one loop of Tacotron 2 that cannot be handed to a library: an LSTM and location-sensitive attention, each of
// which feeds the other. It holds only what depends on the step before.
//
// Its backward pass is written out. Autograd would make a gradient of every weight in every step, and keep the
// attention's [samples, letters, width] features of them all. Here the large gradients are one product each after the
// loop, and the features are computed again, in a buffer that stays in the cache.
#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep::tacotron2 {

// All of one floating type. A state is the context, followed by the LSTM's output.
struct AttentionInputs {
  at::Tensor gates;      // [steps, samples, 4 * hidden]: all that the gates get but from the last state.
  at::Tensor memory;     // [samples, letters, context]
  at::Tensor keys;       // [samples, letters, width]
  at::Tensor recurrent;  // [4 * hidden, context + hidden]
  at::Tensor query;      // [width, hidden]
  at::Tensor location;   // [width, 2, kernel]: convolves the last weights, and the sum of all so far.
  at::Tensor score;      // [width]
  at::Tensor padding;    // [samples, letters]: zero, or minus infinity where there is no letter. No gradient.
  at::Tensor dropout;    // [steps, samples, hidden], or none: multiplies the LSTM's output. No gradient.
};

struct Attended {
  at::Tensor states;   // [steps, samples, context + hidden]
  at::Tensor weights;  // [steps, samples, letters]
};

Attended attend(const AttentionInputs& inputs);

// The same a step at a time and without gradients, for when each step's gates come from the step before.
class AttentionSteps {
 public:
  // What the steps leave. Cells, states and history start with a row of zeros, for before the first step.
  struct Tape {
    at::Tensor gates;  // Activated.
    at::Tensor cells;
    at::Tensor states;
    at::Tensor history;  // [steps + 1, 2, samples, letters + kernel - 1]: what `location` convolves.
    at::Tensor queries;
    at::Tensor weights;
  };

  // Works in `inputs.gates`, whose row must be filled before each step.
  explicit AttentionSteps(const AttentionInputs& inputs);

  at::Tensor take(std::int64_t step);  // The new state.
  [[nodiscard]] const Tape& tape() const { return tape_; }

  // What the weights are scored from: sigmoid(2x), which costs a CPU a third of the published tanh(x). That is twice
  // this less one, and softmax ignores the constant.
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

// Of the inputs that have one, given those of the outputs.
AttentionInputs attention_gradients(const AttentionInputs& inputs, const AttentionSteps::Tape& tape,
                                    const Attended& gradients);

}  // namespace lockstep::tacotron2
