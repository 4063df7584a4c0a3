#include "zoo/speech/tacotron2/options.h"
#include "zoo/speech/tacotron2/predictor.h"
#include "zoo/speech/tacotron2/task.h"
#include "zoo/zoo.h"

namespace lockstep {

void add_tacotron2(BuiltInModels& models) {
  models.push_back({.training = {tacotron2::info(), tacotron2::make_task},
                    .predicting = tacotron2::predict_info(),
                    .make_predictor = tacotron2::make_predictor});
}

}  // namespace lockstep
