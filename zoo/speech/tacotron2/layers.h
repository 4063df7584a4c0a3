// Tacotron 2's layers, for sequences of unequal lengths. Padding never affects a sample's outputs.
#pragma once

#include "zoo/common/layers.h"

namespace lockstep::tacotron2 {

inline constexpr std::int64_t kKernel = 5;

// The lengths of sequences that are padded to [samples, width, channels].
class Ragged {
 public:
  Ragged(at::IntArrayRef lengths, std::int64_t width, c10::Device device);

  [[nodiscard]] const at::Tensor& lengths() const { return lengths_; }  // [samples, 1]
  [[nodiscard]] const at::Tensor& mask() const { return mask_; }        // [samples, width]

  // The packed form is [positions, channels]: the sequences end to end, with enough zeros after each to keep a
  // convolution from reaching the next. It wastes no work on padding, and keeps padding out of BatchNorm's statistics.
  [[nodiscard]] at::Tensor pack(const at::Tensor& padded) const;
  [[nodiscard]] at::Tensor with_zero_gaps(const at::Tensor& packed) const {
    return packed.mul(not_gap_.to(packed.dtype()));
  }
  [[nodiscard]] at::Tensor unpack(const at::Tensor& packed) const;

  [[nodiscard]] at::Tensor reversed(const at::Tensor& padded) const;  // The padding stays last.

 private:
  at::Tensor lengths_;
  at::Tensor mask_;
  at::Tensor pack_indices_;
  at::Tensor not_gap_;
  at::Tensor unpack_indices_;
  at::Tensor reversed_;
};

// A convolution over packed sequences, followed by BatchNorm.
class Convolution {
 public:
  Convolution(ModelBuilder& builder, const std::string& name, std::int64_t inputs, std::int64_t outputs,
              double scale = 1);

  at::Tensor operator()(const at::Tensor& packed, bool training) const;

 private:
  at::Tensor weight_;
  BatchNorm norm_;
};

// The weights of PyTorch's LSTMCell.
struct Lstm {
  Lstm(ModelBuilder& builder, const std::string& name, std::int64_t inputs, std::int64_t hidden);

  // Runs a whole sequence in one call to oneDNN or cuDNN. The input and the output are [steps, samples, channels].
  at::Tensor operator()(const at::Tensor& sequence) const;

  at::Tensor input;
  at::Tensor recurrent;
  at::Tensor input_bias;
  at::Tensor recurrent_bias;
};

}  // namespace lockstep::tacotron2
