#include "zoo/speech/tacotron2/attention.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/add.h>
#include <ATen/ops/addmv.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/sum.h>
#include <ATen/ops/tanh.h>
#include <ATen/ops/tanh_backward.h>
#include <torch/csrc/autograd/custom_function.h>

namespace lockstep::tacotron2 {
namespace {

struct Sizes {
  explicit Sizes(const AttentionInputs& inputs)
      : steps(inputs.gates.size(0)),
        samples(inputs.memory.size(0)),
        letters(inputs.memory.size(1)),
        context(inputs.memory.size(2)),
        hidden(inputs.query.size(1)),
        width(inputs.query.size(0)),
        kernel(inputs.location.size(2)),
        padded_letters(letters + kernel - 1) {}

  std::int64_t steps;
  std::int64_t samples;
  std::int64_t letters;
  std::int64_t context;
  std::int64_t hidden;
  std::int64_t width;
  std::int64_t kernel;
  std::int64_t padded_letters;  // The letters, with half a kernel of zeros on each side.
};

// Turns off autograd and autocast, whose bookkeeping would be much of the cost of the loops' small operations.
struct PlainOperations {
  at::AutoDispatchBelowADInplaceOrView no_autograd;
  c10::impl::ExcludeDispatchKeyGuard no_autocast{c10::autocast_dispatch_keyset};
};

AttentionSteps::Tape empty_tape(const AttentionInputs& inputs) {
  const Sizes n{inputs};
  const at::Tensor& like = inputs.gates;
  AttentionSteps::Tape tape{.gates = inputs.gates,
                            .cells = like.new_empty({n.steps + 1, n.samples, n.hidden}),
                            .states = like.new_empty({n.steps + 1, n.samples, n.context + n.hidden}),
                            .history = like.new_zeros({n.steps + 1, 2, n.samples, n.padded_letters}),
                            .queries = like.new_empty({n.steps, n.samples, n.width}),
                            .weights = like.new_empty({n.steps, n.samples, n.letters})};
  tape.cells[0].zero_();
  tape.states[0].zero_();
  return tape;
}

// Computes the LSTM's local derivatives for all steps at once, so that the backward loop only has to multiply.
class LstmBackward {
 public:
  LstmBackward(const AttentionInputs& inputs, const AttentionSteps::Tape& tape) {
    const Sizes n{inputs};
    const std::vector<at::Tensor> gate = tape.gates.chunk(4, 2);
    const at::Tensor squashed = tape.cells.slice(0, 1).tanh();
    const auto kept = [&](const at::Tensor& x) { return inputs.dropout.defined() ? x.mul(inputs.dropout) : x; };
    forget_ = gate[1];
    output_by_cell_ = at::tanh_backward(kept(gate[3]), squashed);
    gates = at::cat({at::sigmoid_backward(gate[2], gate[0]), at::sigmoid_backward(tape.cells.slice(0, 0, -1), gate[1]),
                     at::tanh_backward(gate[0], gate[2]), at::sigmoid_backward(kept(squashed), gate[3])},
                    2);
    cell_gates_ = gates.view({n.steps, n.samples, 4, n.hidden}).narrow(2, 0, 3).transpose(1, 2);
    output_gate_ = gates.narrow(2, 3 * n.hidden, n.hidden);
    cell_ = gates.new_zeros({n.samples, n.hidden});
  }

  void run(std::int64_t step, const at::Tensor& output) {
    cell_.addcmul_(output, output_by_cell_[step]);
    cell_gates_[step].mul_(cell_);
    output_gate_[step].mul_(output);
    cell_.mul_(forget_[step]);
  }

  at::Tensor gates;  // Holds the gates' gradient for each step that has been run.

 private:
  at::Tensor forget_;
  at::Tensor output_by_cell_;
  at::Tensor cell_gates_;
  at::Tensor output_gate_;
  at::Tensor cell_;
};

// Propagates the gradient of a step's features to the attention weights of earlier steps.
class LocationBackward {
 public:
  LocationBackward(const Sizes& n, const at::Tensor& location)
      : location_(location.flatten(1).t()),
        windows_(location.new_empty({2 * n.kernel, n.samples * n.letters})),
        history_(location.new_zeros({2, n.samples, n.letters})),
        of_sum_(location.new_zeros({n.samples, n.letters})) {
    const at::Tensor padded = location.new_zeros({2 * n.kernel, n.samples, n.padded_letters});
    inside_ = padded.narrow(2, n.kernel / 2, n.letters);
    // This view shifts each kernel tap's row by the tap's offset, so that one letter's contributions share a column.
    const std::int64_t tap = n.samples * n.padded_letters;
    by_letter_ = padded.as_strided({2, n.kernel, n.samples, n.letters}, {n.kernel * tap, tap - 1, n.padded_letters, 1},
                                   n.kernel - 1);
  }

  void run(const at::Tensor& features) {
    at::mm_out(windows_, location_, features.t());
    inside_.copy_(windows_.view(inside_.sizes()));
    at::sum_out(history_, by_letter_, 1);
  }

  void add_to(const at::Tensor& weights) { weights.add_(history_[0]).add_(of_sum_.add_(history_[1])); }

 private:
  at::Tensor location_;
  at::Tensor windows_;
  at::Tensor history_;
  at::Tensor of_sum_;
  at::Tensor inside_;
  at::Tensor by_letter_;
};

// The backward pass: the gradients of the differentiable inputs, given those of the outputs.
AttentionInputs attention_gradients(const AttentionInputs& inputs, const AttentionSteps::Tape& tape,
                                    const Attended& gradients) {
  const PlainOperations plain;
  const Sizes n{inputs};
  const at::Tensor states = gradients.states.clone(at::MemoryFormat::Contiguous);
  const at::Tensor contexts = states.narrow(2, 0, n.context);
  const at::Tensor outputs = states.narrow(2, n.context, n.hidden);
  const at::Tensor weights = gradients.weights.clone(at::MemoryFormat::Contiguous);
  const at::Tensor memory = inputs.memory.transpose(1, 2);

  // The features' gradients are all multiples of `factor`, so it is applied once to the small matrices instead.
  const at::Tensor factor = inputs.score.mul(4);
  const at::Tensor query = inputs.query.mul(factor.view({-1, 1}));
  LocationBackward locations{n, inputs.location.mul(factor.view({-1, 1, 1}))};
  LstmBackward lstm{inputs, tape};
  AttentionSteps::Features features{inputs, tape};
  const at::Tensor queries = states.new_empty(tape.queries.sizes());
  const at::Tensor keys = states.new_zeros(inputs.keys.sizes());
  const at::Tensor location = states.new_zeros({2 * n.kernel, n.width});
  const at::Tensor score = states.new_zeros({n.width});

  for (std::int64_t step = n.steps - 1; step >= 0; --step) {
    if (step + 1 < n.steps) states[step].addmm_(lstm.gates[step + 1], inputs.recurrent);
    const at::Tensor weight = weights[step];
    locations.add_to(weight);
    weight.unsqueeze(1).baddbmm_(contexts[step].contiguous().unsqueeze(1), memory);
    const at::Tensor scores = at::_softmax_backward_data(weight, tape.weights[step], 1, weight.scalar_type());

    features.compute(step);
    score.addmv_(features.rows.t(), scores.view(-1));
    at::sigmoid_backward_out(features.rows, scores.view({-1, 1}), features.rows);
    keys.add_(features.values);
    location.addmm_(features.windows, features.rows);
    locations.run(features.rows);
    at::Tensor own_query = queries[step];
    lstm.run(step, outputs[step].addmm_(at::sum_out(own_query, features.values, 1), query));
  }

  const at::Tensor before = tape.states.slice(0, 0, -1).flatten(0, 1);
  const at::Tensor after = tape.states.slice(0, 1).flatten(0, 1);
  return {.gates = lstm.gates,
          .memory = tape.weights.permute({1, 2, 0}).bmm(contexts.transpose(0, 1)),
          .keys = keys.mul_(factor),
          .recurrent = lstm.gates.flatten(0, 1).t().mm(before),
          .query = queries.mul_(factor).flatten(0, 1).t().mm(after.narrow(1, n.context, n.hidden)),
          .location = location.mul_(factor).t().reshape(inputs.location.sizes()),
          .score = score.mul_(2)};
}

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Joins the loop and its backward pass to autograd.
struct Attend : torch::autograd::Function<Attend> {
  // `tracked` repeats the inputs that need gradients, because autograd does not look inside a struct.
  static variable_list forward(AutogradContext* context, at::TensorList /*tracked*/, AttentionInputs in) {
    in.gates = in.gates.clone(at::MemoryFormat::Contiguous);
    AttentionSteps steps{in};
    for (std::int64_t step = 0; step < in.gates.size(0); ++step) steps.run(step);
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

AttentionSteps::Features::Features(const AttentionInputs& inputs, const Tape& tape)
    : keys_(inputs.keys.mul(2)),
      location_(inputs.location.mul(2).flatten(1).t().contiguous()),
      queries_(tape.queries.unsqueeze(2)) {
  const Sizes n{inputs};
  windows = keys_.new_empty({2 * n.kernel, n.samples * n.letters});
  values = keys_.new_empty(keys_.sizes());
  rows = values.view({-1, n.width});
  all_windows_ = tape.history.unfold(3, n.letters, 1).transpose(2, 3);
}

void AttentionSteps::Features::compute(std::int64_t step) {
  const at::Tensor present = all_windows_[step];
  windows.view(present.sizes()).copy_(present);
  at::add_out(values, keys_, queries_[step], /*alpha=*/2);
  rows.addmm_(windows.t(), location_).sigmoid_();
}

AttentionSteps::AttentionSteps(const AttentionInputs& inputs)
    : inputs_(inputs),
      tape_(empty_tape(inputs)),
      features_(inputs, tape_),
      scores_(inputs.gates.new_empty({inputs.padding.numel()})),
      context_(inputs.gates.new_empty({inputs.memory.size(0), 1, inputs.memory.size(2)})) {}

void AttentionSteps::run_lstm(std::int64_t step, const at::Tensor& output) {
  const std::int64_t hidden = output.size(1);
  const at::Tensor gates = tape_.gates[step].addmm_(tape_.states[step], inputs_.recurrent.t());
  const auto gate = [&](std::int64_t number) { return gates.narrow(1, number * hidden, hidden); };
  gates.narrow(1, 0, 2 * hidden).sigmoid_();
  at::Tensor cell = tape_.cells[step + 1];
  at::mul_out(cell, gate(1), tape_.cells[step]).addcmul_(gate(0), gate(2).tanh_());
  at::Tensor written = output;
  at::tanh_out(written, cell).mul_(gate(3).sigmoid_());
  if (inputs_.dropout.defined()) output.mul_(inputs_.dropout[step]);
}

at::Tensor AttentionSteps::run(std::int64_t step) {
  const PlainOperations plain;
  const Sizes n{inputs_};
  at::Tensor state = tape_.states[step + 1];
  const at::Tensor output = state.narrow(1, n.context, n.hidden);
  run_lstm(step, output);

  at::Tensor query = tape_.queries[step];
  at::mm_out(query, output, inputs_.query.t());
  features_.compute(step);
  at::addmv_out(scores_, inputs_.padding.view(-1), features_.rows, inputs_.score, /*beta=*/1, /*alpha=*/2);
  at::Tensor weights = tape_.weights[step];
  at::_softmax_out(weights, scores_.view(weights.sizes()), 1, /*half_to_float=*/false);
  state.narrow(1, 0, n.context).copy_(at::bmm_out(context_, weights.unsqueeze(1), inputs_.memory).squeeze(1));

  const at::Tensor history = tape_.history.narrow(3, n.kernel / 2, n.letters);
  history[step + 1].copy_(weights)[1].add_(history[step][1]);
  return state;
}

Attended attend(const AttentionInputs& in) {
  const variable_list tracked{in.gates, in.memory, in.keys, in.recurrent, in.query, in.location, in.score};
  const variable_list outputs = Attend::apply(at::TensorList{tracked}, in);
  return {outputs[0], outputs[1]};
}

}  // namespace lockstep::tacotron2
