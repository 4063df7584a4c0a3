#pragma once

#include "lockstep/trainer.h"

namespace lockstep::tacotron2 {

// Reads the clips that the settings name. Throws InputError.
std::unique_ptr<Task> make_task(const Settings& settings, c10::Device device, Log& log);

}  // namespace lockstep::tacotron2
