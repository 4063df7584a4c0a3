// What Tacotron 2's settings mean, for training and for prediction alike.
#pragma once

#include "lockstep/trainer.h"
#include "zoo/speech/readers/alphabet.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep::tacotron2 {

struct Shape {
  std::int64_t alphabet = 0;
  std::int64_t mels = 0;
  std::int64_t reduction = 0;  // Frames that one decoder step produces.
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

inline constexpr TextRules kTextRules{.keep_punctuation = true};  // Punctuation marks pauses and pitch.
inline constexpr std::int64_t kMaxLetters = 2000;

ModelInfo info();

// These two throw InputError for options that do not go together.
Shape shape_of(const Settings& settings, const Alphabet& alphabet);
MelShape mel_shape_of(const Settings& settings);

// Encodes the text and appends a zero, on which the attention can rest once the text has been spoken.
std::vector<std::int64_t> letters_of(std::string_view text, const Alphabet& alphabet);

}  // namespace lockstep::tacotron2
