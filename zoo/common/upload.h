#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

// For what forward works out on the host. A plain copy would wait for all that the card has queued.
inline at::Tensor upload_without_waiting(const at::Tensor& values, c10::Device device) {
  return device.is_cpu() ? values : values.pin_memory().to(device, values.scalar_type(), /*non_blocking=*/true);
}

}  // namespace lockstep
