#pragma once

#include <span>

#include "collectives/extent.h"
#include "kernels/types.h"

namespace lockstep {

// Borrowed numbers of one type, in host memory.
struct Elements {
  std::byte* data = nullptr;
  std::size_t count = 0;
  DType type = DType::kFloat32;

  [[nodiscard]] Extent all() const { return {0, count}; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data, count * size_of(type)}; }
  [[nodiscard]] Elements operator[](Extent range) const {
    return {data + range.first * size_of(type), range.count, type};
  }
};

}  // namespace lockstep
