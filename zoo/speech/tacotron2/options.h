// What Tacotron 2's settings mean, for training and for prediction alike.
#pragma once

#include "worker/settings/settings.h"
#include "zoo/speech/readers/alphabet.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep::tacotron2 {

struct Shape {
  std::int64_t alphabet = 0;
  std::int64_t mels = 0;
  std::int64_t reduction = 0;  // Frames from one step of the decoder.
  std::int64_t encoder = 0;    // Even.
  std::int64_t encoder_layers = 0;
  std::int64_t attention = 0;
  std::int64_t location_filters = 0;
  std::int64_t location_kernel = 0;  // Odd.
  std::int64_t prenet = 0;
  std::int64_t decoder = 0;
  std::int64_t postnet = 0;
  std::int64_t postnet_layers = 0;
  double dropout = 0;  // After each convolution.
};

inline constexpr TextRules kTextRules{.keep_punctuation = true};  // It tells of pauses and of pitch.
inline constexpr std::int64_t kMostLetters = 2000;

ModelInfo info();

// These two throw InputError for options that do not go together.
Shape shape_of(const Settings& settings, const Alphabet& alphabet);
MelShape mel_shape_of(const Settings& settings);

// Ends in zero, which gives the attention a place to rest when all has been said.
std::vector<std::int64_t> letters_of(std::string_view text, const Alphabet& alphabet);

}  // namespace lockstep::tacotron2
