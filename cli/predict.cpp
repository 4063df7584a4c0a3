#include "cli/predict.h"

#include "cli/exec.h"

namespace lockstep {

int predict_command(std::span<const std::string> arguments) {
  exec({programs_folder() / "lockstep-predict"}, arguments, "Keep it in the folder of lockstep");
}

}  // namespace lockstep
