#pragma once

#include "base/console.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

// A run's opening lines: what is trained, on what and where, and which settings have no effect. Not a collective.
void announce_run(Trainer& trainer, Console& console);

}  // namespace lockstep
