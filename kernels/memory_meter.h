#pragma once

#include <atomic>
#include <memory>

#include "kernels/types.h"

namespace lockstep {

// Counts the bytes of live buffers. Copies share one count, and a buffer may outlive them.
class MemoryMeter {
 public:
  [[nodiscard]] Buffer count(Buffer buffer) const {
    const auto held = std::make_shared<Buffer>(std::move(buffer));
    const auto size = static_cast<std::int64_t>(held->size());
    *bytes_ += size;
    return {held->data(), held->size(), [held, size, bytes = bytes_](std::byte* /*data*/) {
              *held = {};
              *bytes -= size;
            }};
  }

  [[nodiscard]] std::int64_t bytes() const { return *bytes_; }

 private:
  std::shared_ptr<std::atomic<std::int64_t>> bytes_ = std::make_shared<std::atomic<std::int64_t>>(0);
};

}  // namespace lockstep
