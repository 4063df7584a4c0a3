// Turns Tacotron 2's spectrograms into sound.
#pragma once

#include "lockstep/trainer.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep::tacotron2 {

// Returns samples whose spectrogram is close to `log_mels`, a [frames, mels] tensor of log magnitudes. The initial
// phases are drawn from LibTorch's generator.
at::Tensor griffin_lim(const at::Tensor& log_mels, const LogMel& log_mel, std::int64_t iterations);

}  // namespace lockstep::tacotron2
