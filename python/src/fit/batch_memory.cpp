#include "python/src/fit/batch_memory.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <atomic>
#include <cstring>
#include <system_error>

namespace lockstep {
namespace {

constexpr std::size_t kLeastSharedBytes = 64 << 10;
constexpr std::size_t kMostSegments = 64;  // A script that keeps its batches gets the later ones through the socket.
constexpr std::size_t kHeadBytes = 64;     // A segment starts with the number of tensors that hold it.

std::atomic<int>& holds_of(const shm::Segment& segment) { return *reinterpret_cast<std::atomic<int>*>(segment.data()); }
std::byte* values_of(const shm::Segment& segment) { return segment.data() + kHeadBytes; }

}  // namespace

// A process that the script forks inherits the tensor, but not its hold.
at::Tensor tensor_in(const std::shared_ptr<shm::Segment>& segment, at::IntArrayRef sizes, at::ScalarType type) {
  const auto let_go = [segment, holder = ::getpid()](void* /*data*/) {
    if (::getpid() == holder) --holds_of(*segment);
  };
  return at::from_blob(values_of(*segment), sizes, let_go, at::TensorOptions{type}.device(at::kCPU));
}

// Takes the smallest free segment that fits. Failing that, it replaces one that batches have outgrown, or adds one.
std::int64_t BatchMemory::take_slot(std::size_t bytes) {
  constexpr std::size_t kMostWaste = 4;
  if (!sharing_ || bytes < kLeastSharedBytes) return -1;
  const std::size_t wanted = kHeadBytes + bytes;
  std::int64_t fitting = -1;
  std::int64_t outgrown = -1;
  for (std::int64_t slot = 0; slot < std::ssize(segments_); ++slot) {
    const std::size_t size = segments_[slot]->size();
    if (holds_of(*segments_[slot]) != 0 || size > kMostWaste * wanted) continue;
    if (size < wanted && kMostWaste * size >= wanted) outgrown = slot;
    if (size >= wanted && (fitting < 0 || size < segments_[fitting]->size())) fitting = slot;
  }
  if (fitting < 0) {
    if (outgrown < 0 && segments_.size() == kMostSegments) return -1;
    try {
      auto made = std::make_shared<shm::Segment>(shm::Segment::create(wanted + (outgrown < 0 ? 0 : wanted / 4)));
      fitting = outgrown < 0 ? std::ssize(segments_) : outgrown;
      segments_.resize(std::max<std::size_t>(segments_.size(), fitting + 1));
      is_fresh_.resize(segments_.size());
      segments_[fitting] = std::move(made);
      is_fresh_[fitting] = true;
    } catch (const std::system_error&) {
      return -1;
    }
  }
  ++holds_of(*segments_[fitting]);
  return fitting;
}

at::Tensor BatchMemory::empty(at::IntArrayRef sizes, at::ScalarType type) {
  const std::int64_t slot = take_slot(c10::multiply_integers(sizes) * c10::elementSize(type));
  return slot < 0 ? at::empty(sizes, type) : tensor_in(segments_[slot], sizes, type);
}

BatchMemory::Place BatchMemory::hand_over(const at::Tensor& plain) {
  const auto found = std::ranges::find(segments_, plain.const_data_ptr(),
                                       [](const auto& segment) -> const void* { return values_of(*segment); });
  std::int64_t slot = found - segments_.begin();
  if (found != segments_.end()) {
    ++holds_of(**found);
  } else {
    slot = take_slot(plain.nbytes());
    if (slot < 0) return {};
    std::memcpy(values_of(*segments_[slot]), plain.const_data_ptr(), plain.nbytes());
  }
  const bool fresh = is_fresh_[slot];
  is_fresh_[slot] = false;
  return {slot, fresh ? segments_[slot].get() : nullptr};
}

}  // namespace lockstep
