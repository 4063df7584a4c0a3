// Joins the attention loop and its backward pass to autograd.
#include <torch/csrc/autograd/custom_function.h>

#include "zoo/speech/tacotron2/attention.h"

namespace lockstep::tacotron2 {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Attend : torch::autograd::Function<Attend> {
  // The list repeats the inputs that have gradients, since autograd does not look inside a struct.
  static variable_list forward(AutogradContext* context, at::TensorList /*tracked*/, AttentionInputs in) {
    in.gates = in.gates.clone(at::MemoryFormat::Contiguous);
    AttentionSteps steps{in};
    for (std::int64_t step = 0; step < in.gates.size(0); ++step) steps.take(step);
    const AttentionSteps::Tape& tape = steps.tape();
    context->save_for_backward({in.gates, in.memory, in.keys, in.recurrent, in.query, in.location, in.score, in.padding,
                                in.dropout, tape.cells, tape.states, tape.history, tape.queries, tape.weights});
    return {tape.states.slice(0, 1), tape.weights};
  }

  static variable_list backward(AutogradContext* context, const variable_list& outputs) {
    const variable_list saved = context->get_saved_variables();
    const AttentionInputs in =
        attention_gradients({saved[0], saved[1], saved[2], saved[3], saved[4], saved[5], saved[6], saved[7], saved[8]},
                            {saved[0], saved[9], saved[10], saved[11], saved[12], saved[13]}, {outputs[0], outputs[1]});
    return {in.gates, in.memory, in.keys, in.recurrent, in.query, in.location, in.score, at::Tensor{}};
  }
};

}  // namespace

Attended attend(const AttentionInputs& in) {
  const variable_list tracked{in.gates, in.memory, in.keys, in.recurrent, in.query, in.location, in.score};
  const variable_list outputs = Attend::apply(at::TensorList{tracked}, in);
  return {outputs[0], outputs[1]};
}

}  // namespace lockstep::tacotron2
