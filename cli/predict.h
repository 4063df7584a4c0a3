#pragma once

#include <span>
#include <string>

namespace lockstep {

// Becomes lockstep-predict, which has the models, so that no other command waits for LibTorch to load.
int predict_command(std::span<const std::string> arguments);

}  // namespace lockstep
