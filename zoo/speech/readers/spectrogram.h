// Short-time Fourier transforms and mel features. Results are row-major, with a row for each frame. All is thread-safe.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// Lengths in samples. Stft and LogMel throw InputError unless 1 <= hop <= window <= fft and fft is even.
struct StftShape {
  int fft = 512;
  int window = 400;
  int hop = 160;

  [[nodiscard]] int bins() const { return (fft / 2) + 1; }
  [[nodiscard]] std::int64_t frames_of(std::int64_t samples) const { return 1 + (samples / hop); }
};

// As torch.stft with a periodic Hann window: frames are centred, and the ends are reflected.
class Stft {
 public:
  explicit Stft(StftShape shape);

  [[nodiscard]] std::vector<std::complex<float>> forward(std::span<const float> samples) const;  // [frames, bins]

 private:
  StftShape shape_;
  std::vector<float> window_;  // Padded to the transform's length.
};

struct MelShape {
  int rate = 16000;
  StftShape stft;
  int mels = 80;
  double highest_hz = 0;  // At most half the rate. Zero means half the rate.
  bool power = true;      // Whether the filters sum squared magnitudes, or magnitudes.
  float floor = 1e-5F;    // The least value whose logarithm is taken.
};

// Triangular filters of equal area on Slaney's scale, as librosa's are, and then the natural logarithm.
class LogMel {
 public:
  explicit LogMel(const MelShape& shape);

  [[nodiscard]] const MelShape& shape() const { return shape_; }
  [[nodiscard]] std::vector<float> filters() const;                           // [mels, bins]
  [[nodiscard]] std::vector<float> of(std::span<const float> samples) const;  // [frames, mels]

 private:
  struct Filter {
    std::size_t first_bin = 0;
    std::vector<float> weights;
  };

  MelShape shape_;
  Stft stft_;
  std::vector<Filter> filters_;
};

}  // namespace lockstep
