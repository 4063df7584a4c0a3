#pragma once

#include "worker/report/run_folder.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

// After a step. Records the pictures of a task that is a PictureSource, as often as a run with evaluation data is
// evaluated. Collective; `folder` is null except on rank 0. It leaves the model as it was, and a failure is a warning.
void record_pictures_if_due(Trainer& trainer, RunFolder* folder, Log& log);

}  // namespace lockstep
