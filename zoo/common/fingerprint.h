#pragma once

#include <vector>

#include "base/random.h"
#include "kernels/device.h"

namespace lockstep {

// A hash of the vectors' bytes, for Dataset::fingerprint().
template <class... Items>
std::uint64_t fingerprint_of(const std::vector<Items>&... vectors) {
  const std::unique_ptr<Device> cpu = make_cpu_device();
  std::uint64_t hash = 0;
  ((cpu->dense().add_checksum(&hash, vectors.data(), vectors.size() * sizeof(Items)), hash = scramble(hash)), ...);
  return hash;
}

}  // namespace lockstep
