// Lists of byte strings as one message. Code that includes LibTorch uses these in place of protobuf, since LibTorch's
// headers bring another version of it.
#pragma once

#include "collectives/host_values.h"

namespace lockstep {

std::string pack_strings(std::span<const std::string> strings);
std::vector<std::string> unpack_strings(const std::string& packed);  // Throws InputError.

// Collective. Returns every rank's list, by rank.
std::vector<std::vector<std::string>> all_gather_strings(HostValues& host, std::span<const std::string> mine);

}  // namespace lockstep
