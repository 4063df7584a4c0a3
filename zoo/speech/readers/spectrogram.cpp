#include "zoo/speech/readers/spectrogram.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

// Slaney's scale is linear up to the knee, and logarithmic above it.
constexpr double kKneeHz = 1000;
constexpr double kKneeMel = 15;
double mels_for_a_factor_e() { return 27 / std::log(6.4); }

double mel_of(double hz) {
  return hz < kKneeHz ? hz * kKneeMel / kKneeHz : kKneeMel + (std::log(hz / kKneeHz) * mels_for_a_factor_e());
}

double hz_of(double mel) {
  return mel < kKneeMel ? mel * kKneeHz / kKneeMel : kKneeHz * std::exp((mel - kKneeMel) / mels_for_a_factor_e());
}

// Mirrors as often as it takes, so that a clip may be shorter than a window.
std::int64_t reflected(std::int64_t at, std::int64_t size) {
  if (size == 1) return 0;
  const std::int64_t period = 2 * (size - 1);
  const std::int64_t within = std::abs(at) % period;
  return within < size ? within : period - within;
}

}  // namespace

Stft::Stft(StftShape shape) : shape_(shape) {
  if (shape.hop < 1 || shape.hop > shape.window || shape.window > shape.fft || shape.fft % 2 != 0) {
    throw InputError{text("a spectrogram needs 1 <= hop <= window <= transform length, the last being even; they are ",
                          shape.hop, ", ", shape.window, " and ", shape.fft, " samples")};
  }
  window_.resize(shape.fft);
  for (int at = 0; at < shape.window; ++at) {
    window_[((shape.fft - shape.window) / 2) + at] =
        static_cast<float>(0.5 - (0.5 * std::cos(2 * std::numbers::pi * at / shape.window)));
  }
}

std::vector<std::complex<float>> Stft::forward(std::span<const float> samples) const {
  const std::int64_t size = std::ssize(samples);
  const std::int64_t frames = shape_.frames_of(size);
  std::vector<std::complex<float>> spectra(frames * shape_.bins());
  if (samples.empty()) return spectra;

  Eigen::FFT<float> transform;  // It holds scratch space, so threads cannot share one.
  transform.SetFlag(Eigen::FFT<float>::HalfSpectrum);
  std::vector<float> piece(shape_.fft);
  for (std::int64_t frame = 0; frame < frames; ++frame) {
    const std::int64_t first = (frame * shape_.hop) - (shape_.fft / 2);
    if (first >= 0 && first + shape_.fft <= size) {
      std::transform(window_.begin(), window_.end(), samples.begin() + first, piece.begin(), std::multiplies{});
    } else {
      for (int at = 0; at < shape_.fft; ++at) piece[at] = window_[at] * samples[reflected(first + at, size)];
    }
    transform.fwd(&spectra[frame * shape_.bins()], piece.data(), shape_.fft);
  }
  return spectra;
}

LogMel::LogMel(const MelShape& shape) : shape_(shape), stft_(shape.stft) {
  const double highest = shape.highest_hz > 0 ? shape.highest_hz : shape.rate / 2.0;
  const auto edge = [&](int number) { return hz_of(static_cast<double>(number) / (shape.mels + 1) * mel_of(highest)); };
  for (int mel = 0; mel < shape.mels; ++mel) {
    const double low = edge(mel);
    const double peak = edge(mel + 1);
    const double high = edge(mel + 2);
    Filter& filter = filters_.emplace_back();
    for (int bin = 0; bin < shape.stft.bins(); ++bin) {
      const double hz = static_cast<double>(bin) * shape.rate / shape.stft.fft;
      const double height = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
      if (height <= 0) continue;
      if (filter.weights.empty()) filter.first_bin = bin;
      filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
}

std::vector<float> LogMel::filters() const {
  const std::size_t bins = shape_.stft.bins();
  std::vector<float> matrix(filters_.size() * bins);
  for (std::size_t mel = 0; mel < filters_.size(); ++mel) {
    std::ranges::copy(filters_[mel].weights, &matrix[(mel * bins) + filters_[mel].first_bin]);
  }
  return matrix;
}

std::vector<float> LogMel::of(std::span<const float> samples) const {
  const std::vector<std::complex<float>> spectra = stft_.forward(samples);
  std::vector<float> levels(shape_.stft.bins());
  std::vector<float> features;
  features.reserve(spectra.size() / levels.size() * filters_.size());
  for (std::size_t first = 0; first < spectra.size(); first += levels.size()) {
    for (std::size_t bin = 0; bin < levels.size(); ++bin) {
      const std::complex<float> value = spectra[first + bin];
      const float squared = (value.real() * value.real()) + (value.imag() * value.imag());
      levels[bin] = shape_.power ? squared : std::sqrt(squared);
    }
    for (const Filter& filter : filters_) {
      const float sum =
          std::inner_product(filter.weights.begin(), filter.weights.end(), &levels[filter.first_bin], 0.0F);
      features.push_back(std::log(std::max(sum, shape_.floor)));
    }
  }
  return features;
}

}  // namespace lockstep
