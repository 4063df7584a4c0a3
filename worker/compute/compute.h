// Where one rank's model runs. All that the trainer does differently on a CPU and on a GPU is behind this interface.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/device.h"
#include "worker/compute/host_memory.h"
#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

// Runs a forward and backward pass, or replays a recording of it that was made for a batch of the same shapes.
class Replayer {
 public:
  using Pass = std::function<Loss(const Batch&)>;

  virtual ~Replayer() = default;
  virtual Loss run(const Batch& batch, const Pass& pass) = 0;  // The loss is valid until the next call.
};

class Compute {
 public:
  virtual ~Compute() = default;

  [[nodiscard]] virtual c10::Device device() const = 0;
  [[nodiscard]] virtual Device& kernels() = 0;  // In the same queue as LibTorch's operations.
  [[nodiscard]] virtual bool has_hardware_for(Precision precision) const = 0;

  virtual void seed(std::uint64_t seed) = 0;
  [[nodiscard]] virtual Batch upload(Batch batch) = 0;  // From any thread, and without holding up the model.
  [[nodiscard]] virtual std::unique_ptr<Replayer> make_replayer() = 0;  // Null where there is nothing to gain.

  virtual void charge(std::int64_t bytes) = 0;  // Counts memory that is not LibTorch's against the limit.
  [[nodiscard]] virtual MemoryUse memory() const = 0;
  virtual void release_cache() = 0;  // Lets others have the memory that LibTorch keeps for reuse.
};

// Both also apply the settings that LibTorch keeps for the whole process: threads, determinism, TF32 and autotuning.
// The thread that calls them is the one that trains.
std::unique_ptr<Compute> make_cpu_compute(const Settings& settings, HostMemory& memory);
#ifdef LOCKSTEP_WITH_CUDA
std::unique_ptr<Compute> make_cuda_compute(const Settings& settings, int gpu);
#endif

// Mixed precision for the operations of this thread, while it lives.
class Autocast {
 public:
  Autocast(c10::DeviceType device, Precision precision);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  std::optional<c10::DeviceType> enabled_on_;
};

bool is_out_of_memory(const std::exception& error);

// The error's text, without the C++ stack that LibTorch appends.
std::string message_of(const std::exception& error);

// The make of processor and the LibTorch kernels that it selects: what exact mode's bits depend on.
std::string hardware_and_build(Compute& compute);

void apply_process_settings(const Settings& settings);

}  // namespace lockstep
