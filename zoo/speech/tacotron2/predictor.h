// Text to sound, with a trained Tacotron 2.
#pragma once

#include <memory>

#include "zoo/common/predictor.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep::tacotron2 {

PredictInfo predict_info();
std::unique_ptr<Predictor> make_predictor(const SavedRun& run, const PredictOptions& options, c10::Device device);

// Samples whose spectrogram is near `log_mels`, which is [frames, mels] of magnitudes. The first phases are drawn from
// LibTorch's generator.
at::Tensor griffin_lim(const at::Tensor& log_mels, const LogMel& log_mel, std::int64_t iterations);

}  // namespace lockstep::tacotron2
