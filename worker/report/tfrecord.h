// TFRecord, the framing of TensorBoard's files: a length, its checksum, the record's bytes, and their checksum.
#pragma once

#include <istream>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

std::string framed_record(std::string_view bytes);
constexpr std::size_t framed_size(std::string_view bytes) { return 8 + 4 + bytes.size() + 4; }

// None at the end of the file, or if the record is torn or damaged.
std::optional<std::string> read_record(std::istream& file);

}  // namespace lockstep
