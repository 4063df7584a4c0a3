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

// A CUDA graph: the recorded kernels of a pass, which can be replayed with one launch.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

// Whether a seed also resets the dropout between the layers of cuDNN's RNNs, which takes milliseconds.
enum class RnnDropout : std::uint8_t { kReseeded, kContinued };

class Compute {
 public:
  virtual ~Compute() = default;

  [[nodiscard]] virtual c10::Device device() const = 0;
  [[nodiscard]] virtual Device& kernels() = 0;  // In the same queue as LibTorch's operations.
  [[nodiscard]] virtual bool has_hardware_for(Precision precision) const = 0;

  virtual void seed(std::uint64_t seed, RnnDropout rnn_dropout = RnnDropout::kContinued) = 0;

  // Any thread may call these, and they do not block the model's stream. A pinned batch uploads faster.
  [[nodiscard]] virtual Batch pin(Batch batch) = 0;
  [[nodiscard]] virtual Batch upload(Batch batch) = 0;

  [[nodiscard]] virtual bool has_graphs() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Graph> record(const std::function<void()>& pass) = 0;  // Does not run it.

  virtual void charge(std::int64_t bytes) = 0;   // Counts memory that is not LibTorch's against the limit.
  virtual void expect_release(bool /*soon*/) {}  // As HostMemory's, on a CPU.
  [[nodiscard]] virtual MemoryUse memory() const = 0;
  virtual void release_cache() = 0;  // Frees the memory that LibTorch caches for reuse.
};

// Both call apply_process_settings(). The thread that calls them must be the one that trains.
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

// The GPU memory that LibTorch may use, given that it holds `held` bytes already. Its cache would fill the GPU, so a
// share is left for NCCL, lazily loaded kernels and sparse rows, which allocate when a step can no longer be redone.
constexpr std::uint64_t card_memory_limit(std::uint64_t asked, std::uint64_t held, std::uint64_t free) {
  const std::uint64_t most = held + free - (free / 16);
  return asked == 0 || asked > most ? most : asked;
}

bool is_out_of_memory(const std::exception& error);

// The error's text, without the C++ stack that LibTorch appends.
std::string message_of(const std::exception& error);

// Names the processor and the LibTorch kernels that it selects, on which the bits of --exact depend.
std::string hardware_and_build(Compute& compute);

// Sets LibTorch's process-wide threads, and its determinism, TF32 and autotuning where the settings name them.
void apply_process_settings(const Settings& settings);

}  // namespace lockstep
