// Speech recognition: Deep Speech 2, trained with CTC on transcribed clips.
#pragma once

#include "zoo/speech/deepspeech2/network.h"
#include "zoo/speech/readers/clips.h"

namespace lockstep {

inline constexpr const char* kAlphabetAsset = "alphabet";  // One letter for each class, from class 1.

ModelInfo deepspeech2_info();
DeepSpeech2Sizes deepspeech2_sizes(const Settings& settings, const Alphabet& alphabet);

// Decodes one transcript for each sample.
std::vector<std::string> transcripts_of(const DeepSpeech2Network::Scores& scores, const Alphabet& alphabet,
                                        std::int64_t beam);

// Reads the clips that the settings name. `log` must outlive the task. Throws InputError.
std::unique_ptr<Task> make_deepspeech2(const Settings& settings, c10::Device device, Log& log);

}  // namespace lockstep
