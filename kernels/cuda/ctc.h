// CTC's loss and gradient by cuDNN's deterministic algorithm, for inputs of any lengths. LibTorch takes that path only
// under conditions that a padded batch may break, and leaves it without a word. This header needs no CUDA headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

struct cudnnContext;

namespace lockstep {

inline constexpr int kLongestCudnnTarget = 255;

// cuDNN cannot do this, though nothing is wrong with it.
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
  const int* targets = nullptr;   // End to end.
  const int* target_lengths = nullptr;
  const int* input_lengths = nullptr;
  float* losses = nullptr;
  float* gradients = nullptr;  // As `scores`. Past an input's length they mean nothing.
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
