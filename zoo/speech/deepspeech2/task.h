// Speech recognition: Deep Speech 2, trained with CTC on transcribed clips.
#pragma once

#include <memory>

#include "zoo/speech/deepspeech2/network.h"
#include "zoo/speech/readers/clips.h"

namespace lockstep {

inline constexpr const char* kAlphabetAsset = "alphabet";  // A letter an entry, for the classes from 1.

ModelInfo deepspeech2_info();
ClipRules deepspeech2_clip_rules(const Settings& settings);
DeepSpeech2Sizes deepspeech2_sizes(const Settings& settings, const Alphabet& alphabet);

// One for each sample.
std::vector<std::string> transcripts_of(const DeepSpeech2Network::Scores& scores, const Alphabet& alphabet,
                                        std::int64_t beam);

// `log` outlives the task.
std::unique_ptr<Task> make_deepspeech2(ClipSets sets, const Settings& settings, c10::Device device, Log& log);

}  // namespace lockstep
