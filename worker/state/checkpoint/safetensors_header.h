// The head of a safetensors file: a 64-bit length, then JSON that says where each tensor lies.
#pragma once

#include "worker/state/checkpoint/safetensors.h"

namespace lockstep {

struct SafetensorsLayout {
  std::string header;
  std::vector<std::span<const std::byte>> data;  // In the order in which it follows the header.
};

// Throws std::invalid_argument for a repeated name, an unknown type, or bytes that do not fit the shape.
SafetensorsLayout lay_out_safetensors(std::span<const TensorBytes> tensors, const Metadata& metadata);

// Borrows from the file's bytes.
struct SafetensorsContents {
  std::string_view header;
  std::vector<TensorBytes> tensors;  // Sorted by name.
  Metadata metadata;
};

// Throws InputError, whose message is a clause such as "it is cut short".
SafetensorsContents parse_safetensors(std::span<const std::byte> file);

}  // namespace lockstep
