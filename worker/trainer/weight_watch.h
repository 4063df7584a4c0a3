// Detects writes to the weights by a task's own code, such as a max-norm layer makes in forward.
//
// Plain PyTorch runs forward once a step, so such a write is made once. Here each pass starts from the step's weights
// and its write is reverted. If all micro-batches made the same one, every rank makes it before the update.
#pragma once

#include "worker/trainer/model.h"
#include "worker/trainer/script.h"

namespace lockstep {

class WeightWatch {
 public:
  enum class Mode : std::uint8_t { kTraining, kEvaluation };

  WeightWatch(Model& model, Device& device, Script* script);

  void begin(Mode mode);
  void after_forward();
  void after_pass();     // Throws InputError if it wrote other values than the pass before.
  void revert_writes();  // After a pass whose writes must be discarded.

  void refuse_writes(const std::string& where);  // After a pass that may make none. Throws InputError.
  [[nodiscard]] bool wrote() const;

  // Collective; call it if any rank wrote. Throws AgreedFailure if ranks wrote different values.
  void apply_writes(Communicator& communicator, HostValues& host);

  // The indices of the tensors written since the last check. The writes are kept, as a callback's must be.
  std::vector<std::size_t> changed();
  // Whether a third tensor shares the memory of the model's and ours. A write through it may go unnoticed.
  [[nodiscard]] bool has_alias(std::size_t index) const { return tensors_[index].memory.storage().use_count() > 2; }
  [[nodiscard]] std::int64_t backup_bytes() const { return backups_.bytes(); }
  [[nodiscard]] std::size_t size() const { return tensors_.size(); }
  [[nodiscard]] const NamedTensor& tensor(std::size_t index) const { return tensors_[index].named; }

 private:
  struct Watched {
    NamedTensor named;
    TensorLayout layout;
    bool running_stat = false;  // If so, RunningStats handles what passes write to it.
    bool ever_written = false;  // A pass has been seen to write to it, so its values are compared from then on.
    at::Tensor memory;          // As of the last check, as is `version`.
    std::int64_t version = 0;
    at::Tensor start;    // The values to revert to, if known.
    at::Tensor written;  // The values that this step's passes left, if they wrote.
  };

  enum class Write : std::uint8_t { kNone, kMoved, kInPlace };

  [[nodiscard]] TensorSet inspect();
  Write detect_write(Watched& each, const TensorSet& exposed);
  std::vector<Watched*> find_writes();
  void restore(const std::vector<Watched*>& written);
  void back_up_weights();

  Model& model_;
  Device& device_;
  Script* script_;
  std::vector<Watched> tensors_;
  std::set<Mode> backed_up_;
  MemoryMeter backups_;
  std::int64_t passes_ = 0;
  bool moved_ = false;  // Since the model last checked for shared memory.
};

}  // namespace lockstep
