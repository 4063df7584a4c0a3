// A place to compute: the CPU, or one stream of one GPU. Code written against it serves both.
//
// Calls take effect in the order made. The CPU has finished each when it returns; a GPU has only queued it. Pointers
// are to the device's own memory unless a comment says otherwise. One thread uses a Device at a time.
#pragma once

#include <memory>
#include <string>

#include "kernels/dense.h"
#include "kernels/memory_meter.h"
#include "kernels/rows.h"
#include "kernels/types.h"
#include "kernels/update.h"

namespace lockstep {

// A point in one device's queue, for which another queue of the same GPU can wait.
class Event {
 public:
  virtual ~Event() = default;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual bool is_host() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;  // The model of the CPU or GPU.
  [[nodiscard]] virtual void* stream() const = 0;      // A cudaStream_t; null on the CPU.
  virtual void use_on_this_thread() = 0;               // Selects the GPU. A new thread calls it first.

  [[nodiscard]] virtual Buffer allocate(std::size_t bytes) = 0;          // Throws std::bad_alloc.
  [[nodiscard]] virtual Buffer allocate_host(std::size_t bytes) = 0;     // Pinned, where that speeds copies.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;  // Either may be host memory.
  virtual void zero(void* data, std::size_t bytes) = 0;

  [[nodiscard]] virtual std::unique_ptr<Event> make_event() = 0;
  virtual void record(Event& event) = 0;
  virtual void wait_for(const Event& event) = 0;  // Blocks the queue, not the caller.
  [[nodiscard]] virtual bool idle() = 0;          // Whether all queued work has finished.
  virtual void synchronize() = 0;                 // Has no deadline: never call it with a collective queued.

  // Why the device is unusable in this process, as after a kernel's failed assertion. Empty while it is usable.
  [[nodiscard]] virtual std::string fault() { return {}; }

  // Counts what allocate() has given out, and what the kernels hold for their own use.
  [[nodiscard]] const MemoryMeter& meter() const { return meter_; }

  virtual DenseKernels& dense() = 0;
  virtual RowKernels& rows() = 0;
  virtual UpdateKernels& updates() = 0;

 private:
  MemoryMeter meter_;
};

std::unique_ptr<Device> make_cpu_device();

// Makes `buffer` hold at least `bytes`. Its contents are lost if it grows.
inline void reserve(Buffer& buffer, std::size_t bytes, Device& device) {
  if (buffer.size() >= bytes) return;
  buffer = {};
  buffer = device.allocate(bytes + (bytes / 8));
}

}  // namespace lockstep
