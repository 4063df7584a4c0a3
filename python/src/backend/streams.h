#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

namespace lockstep::backend {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl{device.type()}.getStream(device);
}

// A high-priority stream overtakes the compute queued beside it.
inline c10::Stream side_stream(c10::Device device, bool high_priority) {
  return c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device, high_priority);
}

// Each thread of ours calls this first. It would otherwise make its CUDA calls on GPU 0, and take memory there.
inline void select_device(c10::Device device) { c10::impl::VirtualGuardImpl{device.type()}.setDevice(device); }

}  // namespace lockstep::backend
