#pragma once

#include <string_view>

namespace lockstep {

// Feeds the bytes to six readers, and returns how many accepted them. Throws std::logic_error for an invalid result.
int read_as_every_table(std::string_view bytes);

}  // namespace lockstep
