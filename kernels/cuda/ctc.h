// CTC's loss and gradient by cuDNN's deterministic algorithm, for inputs of any lengths. LibTorch uses that algorithm
// only under conditions that a padded batch may break, and falls back silently. This header needs no CUDA headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

struct cudnnContext;

namespace lockstep {

inline constexpr int kLongestCudnnTarget = 255;

// The input is valid, but cuDNN does not support it.
class CtcUnsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct CtcShape {
  std::int64_t frames = 0;
  std::int64_t samples = 0;
  std::int64_t classes = 0;  // Class 0 is the blank.
  std::int64_t longest_target = 0;
};

// All in device memory. Each target must fit its input: cuDNN does not check that, and may read out of bounds.
struct CtcBuffers {
  const float* scores = nullptr;  // [frames, samples, classes], before the softmax.
  const int* targets = nullptr;   // All samples' targets, concatenated.
  const int* target_lengths = nullptr;
  const int* input_lengths = nullptr;
  float* losses = nullptr;
  float* gradients = nullptr;  // Shaped like `scores`. Undefined past an input's length.
  void* workspace = nullptr;
};

// Throws CtcUnsupported, std::bad_alloc, or std::runtime_error.
class CudnnCtc {
 public:
  CudnnCtc(cudnnContext* borrowed_handle, const CtcShape& shape);
  ~CudnnCtc();

  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }
  void enqueue(const CtcBuffers& buffers) const;  // On the handle's stream.

 private:
  struct Descriptors;

  cudnnContext* handle_;
  std::unique_ptr<Descriptors> descriptors_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace lockstep
