#include "worker/built_in/built_in.h"
#include "worker/models/tacotron2/options.h"
#include "worker/models/tacotron2/speaker.h"
#include "worker/models/tacotron2/task.h"

namespace lockstep {

void add_tacotron2(BuiltInModels& models) {
  models.push_back({.training = {tacotron2::info(), tacotron2::make_task},
                    .predicting = tacotron2::predict_info(),
                    .make_predictor = tacotron2::make_predictor});
}

}  // namespace lockstep
