// Notices what a task's own code does to the weights, as a max-norm layer does in forward.
//
// Plain PyTorch runs forward once a step, so such a write is made once. Here each pass starts from the step's weights
// and its write is taken back. If all micro-batches made the same one, every rank makes it before the update.
#pragma once

#include "worker/trainer/model.h"
#include "worker/trainer/script.h"

namespace lockstep {

class WeightWatch {
 public:
  enum class Passes : std::uint8_t { kOfAStep, kOfAnEvaluation };

  WeightWatch(Model& model, Device& device, Script* script);

  void begin(Passes passes);
  void after_pass();  // Throws InputError if it wrote other values than the pass before.
  void take_back();   // After a pass that does not count.

  [[nodiscard]] bool wrote() const;

  // Collective, if any rank wrote. Throws AgreedFailure if they wrote different values.
  void settle(Communicator& communicator, HostValues& host);

  // Around a callback, whose writes stay. changed() gives the tensors' numbers.
  void mark();
  [[nodiscard]] std::vector<std::size_t> changed();
  [[nodiscard]] const NamedTensor& tensor(std::size_t number) const { return tensors_[number].named; }

 private:
  struct Watched {
    NamedTensor named;
    TensorLayout layout;
    bool averaged = false;  // Statistics looks after it in passes.
    bool habitual = false;  // A pass has been seen to write to it, so its values are compared from then on.
    at::Tensor memory;      // As of the last look, as is the version.
    std::int64_t version = 0;
    at::Tensor start;
    at::Tensor written;
  };

  enum class Sign : std::uint8_t { kNone, kMoved, kWrittenInPlace };

  [[nodiscard]] TensorSet inspect();
  Sign look_at(Watched& each, const TensorSet& reached);
  std::vector<Watched*> find_writes();
  void restore(const std::vector<Watched*>& written);
  void survey();

  Model& model_;
  Device& device_;
  Script* script_;
  std::vector<Watched> tensors_;
  std::set<Passes> surveyed_;
  std::int64_t passes_ = 0;
  bool moved_ = false;  // Since the model last looked for shared memory.
};

}  // namespace lockstep
