#include <thrust/iterator/counting_iterator.h>

#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>
#include <limits>
#include <stdexcept>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ordering.h"

namespace lockstep::gpu {
namespace {

__global__ void number_kernel(std::uint32_t* positions, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) positions[i] = static_cast<std::uint32_t>(i);
}

// CUB is called twice: with no workspace, it only tells how much it needs.
template <class Algorithm>
void run_in(Scratch& workspace, const char* doing, const Algorithm& algorithm) {
  std::size_t bytes = 0;
  check(algorithm(nullptr, bytes), doing);
  check(algorithm(workspace.reserve<std::byte>(std::max<std::size_t>(bytes, 1)), bytes), doing);
}

}  // namespace

Ordering::Ordering(const Queue& queue)
    : queue_(queue), keys_(queue), unsorted_positions_(queue), positions_(queue), workspace_(queue) {}

Ordering::Sorted Ordering::sort(const std::uint64_t* keys, std::size_t count, std::uint64_t largest) {
  if (count > std::numeric_limits<std::uint32_t>::max()) {
    throw std::length_error{"one step touches too many rows of one table to merge"};
  }
  auto* sorted = keys_.reserve<std::uint64_t>(count);
  auto* before = unsorted_positions_.reserve<std::uint32_t>(count);
  auto* after = positions_.reserve<std::uint32_t>(count);
  launch(queue_, number_kernel, count, before, count);
  const auto bits = static_cast<int>(std::bit_width(largest | 1));
  run_in(workspace_, "sort rows", [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, sorted, before, after,
                                           static_cast<std::uint32_t>(count), 0, bits, queue_.stream.get());
  });
  return {sorted, after};
}

void Ordering::find_set(std::int64_t* positions, std::int64_t* found, const std::uint8_t* flags, std::size_t count) {
  run_in(workspace_, "select rows", [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceSelect::Flagged(workspace, bytes, thrust::counting_iterator<std::int64_t>{0}, flags, positions,
                                      found, static_cast<std::int64_t>(count), queue_.stream.get());
  });
}

}  // namespace lockstep::gpu
