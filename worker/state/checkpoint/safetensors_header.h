// The head of a safetensors file: a 64-bit length, then JSON that says where each tensor lies.
#pragma once

#include "worker/state/checkpoint/safetensors.h"

namespace lockstep {

struct SafetensorsLayout {
  std::string header;
  std::vector<const TensorBytes*> tensors;  // In the order in which they follow the header.
  std::uint64_t size = 0;                   // Of the whole file.

  void write_to(const ByteSink& sink) const;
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
