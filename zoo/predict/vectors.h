#pragma once

#include <filesystem>

#include "zoo/common/predictor.h"

namespace lockstep {

// Writes vectors.safetensors, and vectors.json with the id of each row. Throws InputError if the model has no vectors.
void write_vectors(const Predictor& predictor, const std::string& model, const std::filesystem::path& folder, Log& log);

}  // namespace lockstep
