// The layers that Tacotron 2 is made of, for sequences of unequal lengths. Padding reaches no sample through them.
#pragma once

#include "worker/task/task.h"

namespace lockstep::tacotron2 {

inline constexpr std::int64_t kKernel = 5;

// Makes parameters and buffers, and lists them in that order. They are drawn on the CPU, so that a seed means the same
// on every device.
class TensorMaker {
 public:
  explicit TensorMaker(c10::Device device) : device_(device) {}

  at::Tensor uniform(const std::string& name, at::IntArrayRef shape, double bound);
  at::Tensor glorot(const std::string& name, at::IntArrayRef shape, double gain = 1);
  at::Tensor filled(const std::string& name, std::int64_t size, double value);
  at::Tensor buffer(const std::string& name, std::int64_t size, double value, bool constant = false);

  [[nodiscard]] const ModelTensors& all() const { return all_; }

 private:
  at::Tensor parameter(const std::string& name, const at::Tensor& values);

  c10::Device device_;
  ModelTensors all_;
};

// The lengths of sequences that are padded to [samples, width, channels].
class Ragged {
 public:
  Ragged(at::IntArrayRef lengths, std::int64_t width, c10::Device device);

  [[nodiscard]] const at::Tensor& lengths() const { return lengths_; }  // [samples, 1]
  [[nodiscard]] const at::Tensor& present() const { return present_; }  // [samples, width]

  // A line is [places, channels]: the sequences end to end, with enough zeros after each to keep a convolution from
  // reaching the next. No work is then spent on padding, and none of it enters BatchNorm's statistics.
  [[nodiscard]] at::Tensor to_line(const at::Tensor& padded) const;
  [[nodiscard]] at::Tensor with_zero_gaps(const at::Tensor& line) const { return line.mul(not_gap_.to(line.dtype())); }
  [[nodiscard]] at::Tensor from_line(const at::Tensor& line) const;

  [[nodiscard]] at::Tensor reversed(const at::Tensor& padded) const;  // The padding stays last.

 private:
  at::Tensor lengths_;
  at::Tensor present_;
  at::Tensor to_line_;
  at::Tensor not_gap_;
  at::Tensor from_line_;
  at::Tensor reversed_;
};

// A convolution along a line, then BatchNorm.
class Convolution {
 public:
  Convolution(TensorMaker& make, const std::string& name, std::int64_t inputs, std::int64_t outputs, double scale = 1);

  at::Tensor operator()(const at::Tensor& line, bool training) const;

 private:
  at::Tensor weight_;
  at::Tensor scale_;
  at::Tensor shift_;
  at::Tensor mean_;
  at::Tensor variance_;
};

// The weights of PyTorch's LSTMCell.
struct Lstm {
  Lstm(TensorMaker& make, const std::string& name, std::int64_t inputs, std::int64_t hidden);

  // A whole sequence in one call to oneDNN or cuDNN. It takes and gives [steps, samples, channels].
  at::Tensor operator()(const at::Tensor& sequence) const;

  at::Tensor input;
  at::Tensor recurrent;
  at::Tensor input_bias;
  at::Tensor recurrent_bias;
};

}  // namespace lockstep::tacotron2
