#pragma once

#include <vector>

#include "kernels/device.h"

namespace lockstep {

// Copies whole arrays to and from a device, and waits for each copy. It is for checks, and too slow for a step.
class Mirror {
 public:
  explicit Mirror(Device& device) : device_(device) {}

  // The copy lives as long as this object.
  template <class T>
  T* upload(const std::vector<T>& values) {
    const Buffer& buffer = buffers_.emplace_back(device_.allocate(values.size() * sizeof(T)));
    device_.copy(buffer.data(), values.data(), buffer.size());
    device_.synchronize();
    return buffer.as<T>();
  }

  template <class T>
  T* zeros(std::size_t count) {
    return upload(std::vector<T>(count));
  }

  template <class T>
  std::vector<T> download(const T* values, std::size_t count) {
    std::vector<T> copy(count);
    device_.copy(copy.data(), values, count * sizeof(T));
    device_.synchronize();
    return copy;
  }

 private:
  Device& device_;
  std::vector<Buffer> buffers_;
};

}  // namespace lockstep
